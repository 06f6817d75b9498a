// block_scaled.cuh on tensor cores that know only e4m3, and the sort that rounds its inputs.
#include "mxfp4_moe/block_scaled.cuh"
#include "mxfp4_moe/scatter.cuh"

namespace archwheel::mxfp4_moe::sm89 {

using namespace block_scaled;

// Each product is scaled in float32 as it is added.
struct Mma {
  __device__ static float power(uint32_t scale) { return __uint_as_float(scale << 23); }

  struct Weights {
    uint32_t values[4];
    float scales[2];

    __device__ Weights(uint4 spread, uint32_t upper_scale, uint32_t lower_scale)
        : values{widen(spread.x), widen(spread.y), widen(spread.z), widen(spread.w)},
          scales{power(upper_scale + kLostBinades), power(lower_scale + kLostBinades)} {}

    // With only its sign moved, a code reads as an e4m3 that is this much too small.
    static constexpr int kLostBinades = 6;

    __device__ static uint32_t widen(uint32_t codes) {
      return (codes & 0x1c1c1c1c) | (codes << 2 & 0x80808080);
    }
  };

  struct Tokens {
    uint2 values;
    float scales[2];

    __device__ Tokens(uint2 mine, const uint8_t* group)
        : values(mine),
          scales{power(group[lane_index() % 4 * 2]), power(group[lane_index() % 4 * 2 + 1])} {}
  };

  __device__ static void add_product(float (&sum)[4], const Weights& a, const Tokens& b) {
    float product[4];
    mma_e4m3(product, a.values, b.values.x, b.values.y);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += product[i] * a.scales[i / 2] * b.scales[i % 2];
  }
};

// Four lanes share a block.
template <class T>
struct TileWriter {
  __device__ static void write(const Params& p, const Work& work, int token, int my_slot) {
    constexpr int kVectorsAtOnce = 4;
    const auto* row = reinterpret_cast<const uint4*>(token_row(p, token));
    const int vectors = p.hidden / kVectorColumns;
    for (int first = lane_index(); first - lane_index() < vectors;
         first += kVectorsAtOnce * kWarpSize) {
      uint2 values[kVectorsAtOnce];
      uint8_t scales[kVectorsAtOnce];
#pragma unroll
      for (int i = 0; i < kVectorsAtOnce; ++i) {
        const uint4 wide = __ldcg(row + min(first + i * kWarpSize, vectors - 1));
        uint32_t largest = largest_magnitude<T>(wide);
        largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 1));
        const Mxfp8Scale scale(max(largest, __shfl_xor_sync(kAllLanes, largest, 2)));
        values[i] = {scale.round<T>(wide.x, wide.y), scale.round<T>(wide.z, wide.w)};
        scales[i] = scale.byte();
      }
      for_each_slot(p, my_slot, [&](int slot) {
#pragma unroll
        for (int i = 0; i < kVectorsAtOnce; ++i) {
          const int vector = first + i * kWarpSize;
          if (vector >= vectors) continue;
          TokenTile& tile = token_tile(work.tokens, work, slot / kUnitSlots, vector / 4);
          reinterpret_cast<uint2*>(tile.values[slot % kUnitSlots])[vector % 4] = values[i];
          if (vector % 4 == 0) tile.scales[slot % kUnitSlots] = scales[i];
        }
      });
    }
  }
};

Work sort_into_tiles(const Params& p, Context& context) {
  return with_dtype(p.dtype,
                    [&]<class T>() { return sort_with<TileWriter<T>>(p, kBatchUnits, context); });
}

void run(const Params& p, Context& context) { run_with<Mma>(p, context); }

}  // namespace archwheel::mxfp4_moe::sm89
