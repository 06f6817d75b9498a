// The second half of the sort. Every block adds up the ranges' counts for itself, and its warps
// then hand each token to a Writer, which stores it in its slots in the form that a GEMM kernel
// reads:
//
//   static void write(const Params&, const Work&, int token, int my_slot);
//
// Lane i of the warp holds the slot of choice i, or -1.
#pragma once

#include "common/launch.cuh"
#include "mxfp4_moe/routing.cuh"
#include "mxfp4_moe/sorted_tasks.cuh"

namespace archwheel::mxfp4_moe::sorted {

inline constexpr int kScatterWarps = 8;
inline constexpr int kScatterBlocksPerRange = 8;

struct ScatterShared {
  int counts[kMaxExperts];
  int first_slots[kMaxExperts];  // of this block's range
};

// Returns `total` plus the values of lower lanes, and adds those of all lanes to `total`.
__device__ inline int running_sum(int value, int& total) {
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += lower;
  }
  const int before = total + sum - value;
  total += __shfl_sync(kAllLanes, sum, kWarpSize - 1);
  return before;
}

__device__ inline void add_up_ranges(int experts, const Ranges& ranges, ScatterShared& shared) {
  const int warp = warp_index();
  for (int expert = lane_index(); expert < experts; expert += kWarpSize) {
    int all = 0;
    int earlier = 0;
#pragma unroll
    for (int i = 0; i < kMaxRanges / kScatterWarps; ++i) {
      const int range = i * kScatterWarps + warp;
      const int count = range < gridDim.y ? __ldcg(ranges.counts + range * experts + expert) : 0;
      all += count;
      earlier += range < blockIdx.y ? count : 0;
    }
    atomicAdd(&shared.counts[expert], all);
    atomicAdd(&shared.first_slots[expert], earlier);
  }
}

// For one warp. The first block also cuts each expert's slots into equal batches.
__device__ inline void lay_out_experts(int experts, const Work& work, int batch_units,
                                       ScatterShared& shared) {
  const bool writes_batches = blockIdx.x == 0 && blockIdx.y == 0;
  int unit_count = 0;
  int batch_count = 0;
  for (int expert = lane_index(); expert < ceil_div(experts, kWarpSize) * kWarpSize;
       expert += kWarpSize) {
    int units = ceil_div(shared.counts[expert], kUnitSlots);
    int slot = running_sum(units, unit_count) * kUnitSlots;
    shared.first_slots[expert] += slot;
    if (!writes_batches) continue;
    int batches = ceil_div(units, batch_units);
    for (int batch = running_sum(batches, batch_count); batches > 0; --batches, ++batch) {
      const int share = ceil_div(units, batches);
      work.batches[batch] = {.expert = static_cast<int16_t>(expert),
                             .units = static_cast<int16_t>(share),
                             .first_slot = slot};
      units -= share;
      slot += share * kUnitSlots;
    }
  }
  if (writes_batches && lane_index() == 0) *work.queue = {.batch_count = batch_count};
}

template <class Store>
__device__ inline void for_each_slot(const Params& p, int my_slot, Store store) {
  for (int choice = 0; choice < p.routing.top_k; ++choice) {
    if (const int slot = __shfl_sync(kAllLanes, my_slot, choice); slot >= 0) store(slot);
  }
}

// A row of blocks for each range, a warp for each token.
template <class Writer>
__global__ __launch_bounds__(kScatterWarps* kWarpSize) void scatter_kernel(const Params p,
                                                                           const Work work,
                                                                           const Ranges ranges,
                                                                           int batch_units) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<ScatterShared*>(memory);
  for (int expert = threadIdx.x; expert < kMaxExperts; expert += blockDim.x) {
    shared.counts[expert] = shared.first_slots[expert] = 0;
  }
  __syncthreads();
  wait_for_previous_kernel();
  allow_next_kernel();
  add_up_ranges(p.routing.experts, ranges, shared);
  __syncthreads();
  const int warp = warp_index();
  if (warp == 0) lay_out_experts(p.routing.experts, work, batch_units, shared);
  __syncthreads();

  const int first = blockIdx.y * ranges.tokens;
  const int end = min(first + ranges.tokens, p.tokens);
  for (int token = first + warp * kScatterBlocksPerRange + blockIdx.x; token < end;
       token += kScatterWarps * kScatterBlocksPerRange) {
    int slot = -1;
    if (lane_index() < p.routing.top_k) {
      Placement& placement = work.placements[token * p.routing.top_k + lane_index()];
      if (placement.expert != kNoExpert)
        slot = shared.first_slots[placement.expert] + placement.slot;
      placement.slot = slot;
    }
    Writer::write(p, work, token, slot);
  }
}

template <class Writer>
Work sort_with(const Params& p, int batch_units, Context& context) {
  const auto [work, ranges] = count(p, batch_units, context);
  launch<scatter_kernel<Writer>, sizeof(ScatterShared)>(
      context,
      {.grid = dim3(kScatterBlocksPerRange, ranges.count), .block = kScatterWarps * kWarpSize}, p,
      work, ranges, batch_units);
  return work;
}

}  // namespace archwheel::mxfp4_moe::sorted
