// 8-bit inputs for wgmma, which has no time to apply a scale for each block: every block of a slot
// is stored under the slot's largest scale. e4m3 is a float, so that changes no value within 2^13
// of the slot's largest.
//
// 128 columns of a slot take the place of the first of their two 16-bit panels, and a row is filled
// up to whole such rows with zeros.
#pragma once

#include "mxfp4_moe/mxfp8.cuh"
#include "mxfp4_moe/scatter.cuh"

namespace archwheel::mxfp4_moe::slot_scaled {

using namespace sorted;

inline constexpr int kWidePanels = 2;

// For one warp, on a row of T that `load(vector)` reads. Returns the row's scale. Every lane
// calls `store(is_inside, offset, rounded)` for each 16 columns; the offset is that of their panel.
template <class T, int VectorsAtOnce, class Load, class Store>
__device__ __forceinline__ float round_row(const Work& work, int columns, Load load, Store store) {
  const int vectors = columns / kVectorColumns;
  uint32_t largest = 0;
#pragma unroll 1
  for (int first = 0; first < vectors; first += VectorsAtOnce * kWarpSize) {
    uint4 wide[VectorsAtOnce];
#pragma unroll
    for (int i = 0; i < VectorsAtOnce; ++i) {
      wide[i] = load(min(first + i * kWarpSize + lane_index(), vectors - 1));
    }
#pragma unroll
    for (int i = 0; i < VectorsAtOnce; ++i) largest = max(largest, largest_magnitude<T>(wide[i]));
  }
  const Mxfp8Scale scale(__reduce_max_sync(kAllLanes, largest));

#pragma unroll 1
  for (int first = 0; first < vectors; first += VectorsAtOnce * kWarpSize) {
    const auto vector_of = [&](int i) { return first + (i / 2 * kWarpSize + lane_index()) * 2; };
    uint4 wide[VectorsAtOnce];
#pragma unroll
    for (int i = 0; i < VectorsAtOnce; ++i) {
      wide[i] = vector_of(i) < vectors ? load(vector_of(i) + i % 2) : uint4{};
    }
    __syncwarp();  // the stores may replace what other lanes have just read
#pragma unroll
    for (int i = 0; i < VectorsAtOnce; i += 2) {
      const uint4 a = wide[i], b = wide[i + 1];
      const uint2 low = {scale.round<T>(a.x, a.y), scale.round<T>(b.x, b.y)};
      const uint2 high = {scale.round<T>(a.z, a.w), scale.round<T>(b.z, b.w)};
      // Of each 8 columns, the MMA takes the first four from a block's first vector.
      const bool is_second = lane_index() % 2;
      const uint2 given = is_second ? low : high;
      const uint2 got = {__shfl_xor_sync(kAllLanes, given.x, 1),
                         __shfl_xor_sync(kAllLanes, given.y, 1)};
      const int panel = vector_of(i) / (kWidePanels * kPanelVectors) * kWidePanels;
      store(panel * kPanelVectors < vectors, panel * work.panel_bytes,
            is_second ? uint4{got.x, got.y, high.x, high.y} : uint4{low.x, low.y, got.x, got.y});
    }
  }
  return scale.value();
}

__device__ inline uint8_t* lane_vector(uint8_t* inputs, int slot) {
  return inputs + static_cast<int64_t>(slot) * kPanelRowBytes +
         input_vector_offset(slot, lane_index() % kPanelVectors);
}

template <class T>
struct Writer {
  __device__ static void write(const Params& p, const Work& work, int token, int my_slot) {
    const auto* row = reinterpret_cast<const uint4*>(token_row(p, token));
    const float scale = round_row<T, 6>(
        work, p.hidden, [&](int vector) { return __ldca(row + vector); },
        [&](bool is_inside, int64_t offset, uint4 rounded) {
          for_each_slot(p, my_slot, [&](int slot) {
            store_if(is_inside, lane_vector(work.tokens, slot) + offset, rounded);
          });
        });
    if (my_slot >= 0) work.slot_scales[my_slot] = scale;
  }
};

// Cuts two floats to bfloat16, and sets the last bit of one that loses any. Rounding that to e4m3
// gives what rounding the float would.
__device__ inline uint32_t pack_for_rounding(uint2 floats) {
  const uint32_t lost = __byte_perm(floats.x, floats.y, 0x5410);
  return __byte_perm(floats.x, floats.y, 0x7632) | __vminu2(lost, 0x00010001);
}

// A slot's scale is known only once its batch's gate-up tasks have all ended. So those store 16
// bits, and other warps round them in place, a few slots at a time, while later tasks run.
//
// Order: one lane's acquire of `finished_strips`, a warp barrier, the loads and stores, another
// barrier, and that lane's release on `rounded_slots`. Gate-up tasks never wait, so this wait ends.
template <int BatchUnits, int StripWarps>
__device__ inline void round_batches(const Params& p, const Work& work) {
  constexpr int kSlotsAtOnce = 2;
  constexpr int kPauseNs = 2000;  // each poll takes a turn from the warps that multiply
  constexpr int kParts = BatchUnits * kUnitSlots / kSlotsAtOnce;
  const int batch_count = __ldcg(&work.queue->batch_count);
  while (true) {
    const int index =
        warp_uniform(lane_index() == 0 ? atomicAdd(&work.queue->next_rounding, 1) : 0);
    if (index / kParts >= batch_count) return;
    Batch* const progress = work.batches + index / kParts;
    const Batch batch = as<Batch>(__ldcg(reinterpret_cast<const int4*>(progress)));
    const int first = index % kParts * kSlotsAtOnce;
    if (first >= batch.units * kUnitSlots) continue;
    if (lane_index() == 0)
      wait_until_equal<kMostPolls / 4, kPauseNs>(&progress->finished_strips,
                                                 StripWarps * p.gate_up.strips);
    __syncwarp();
#pragma unroll 1
    for (int slot = batch.first_slot + first, end = slot + kSlotsAtOnce; slot < end; ++slot) {
      const uint8_t* row = work.activations + static_cast<int64_t>(slot) * kPanelRowBytes;
      const auto load = [&](unsigned vector) {
        return __ldcg(reinterpret_cast<const uint4*>(row +
                                                     vector / kPanelVectors * work.panel_bytes +
                                                     vector % kPanelVectors * kVectorBytes));
      };
      const float scale = round_row<Bfloat16, 4>(
          work, p.intermediate, load, [&](bool is_inside, int64_t offset, uint4 rounded) {
            store_if(is_inside, lane_vector(work.activations, slot) + offset, rounded);
          });
      if (lane_index() == 0) work.slot_scales[slot] = scale;
    }
    __syncwarp();
    if (lane_index() == 0) add_release(&progress->rounded_slots, kSlotsAtOnce);
  }
}

}  // namespace archwheel::mxfp4_moe::slot_scaled
