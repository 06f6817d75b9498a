// How a block of the direct path learns its batch: one expert, and a few pairs that chose it.
#pragma once

#include "mxfp4_moe/direct.h"
#include "mxfp4_moe/routing.cuh"

namespace archwheel::mxfp4_moe::direct {

// Up to this many pairs, every block works out the routing for itself, which saves a launch.
inline constexpr int kMaxSelfRoutedPairs = kWarpSize;
inline constexpr int kGroups = 2;
inline constexpr int kBatchPairs = kGroups * kGroupTokens;

struct Batch {
  int expert;
  int size;
  int pairs[kBatchPairs];
};

// What plan_kernel writes.
struct Plan {
  Choice* choices;  // [pairs]
  Batch* batches;
  int* batch_count;
};

struct PlanShared {
  int experts[kMaxDirectPairs];
  int pair_counts[kMaxExperts];
  int first_batch[kMaxExperts];
  int batch_count;
};

// One block, with a thread for each pair and for each expert. The order of batches, and of pairs
// in them, may vary from run to run; no sum depends on it.
__global__ __launch_bounds__(kMaxDirectPairs) void plan_kernel(const Params p, const Plan plan) {
  static_assert(kMaxExperts == kMaxDirectPairs);
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<PlanShared*>(memory);
  allow_next_kernel();
  shared.pair_counts[threadIdx.x] = 0;
  if (threadIdx.x == 0) shared.batch_count = 0;
  wait_for_previous_kernel();
  for (int token = warp_index(); token < p.tokens; token += kMaxDirectPairs / kWarpSize) {
    const Choice choice = route_token(p.routing, token);
    if (lane_index() < p.routing.top_k) {
      const int pair = token * p.routing.top_k + lane_index();
      plan.choices[pair] = choice;
      shared.experts[pair] = choice.expert;
    }
  }
  __syncthreads();

  const int pair = threadIdx.x;
  const int chosen = pair < p.pairs ? shared.experts[pair] : kNoExpert;
  const int place = chosen == kNoExpert ? 0 : atomicAdd(&shared.pair_counts[chosen], 1);
  __syncthreads();

  const int expert = threadIdx.x;
  if (const int count = shared.pair_counts[expert]; count > 0) {
    int batch = atomicAdd(&shared.batch_count, ceil_div(count, kBatchPairs));
    shared.first_batch[expert] = batch;
    for (int left = count; left > 0; left -= kBatchPairs, ++batch) {
      plan.batches[batch].expert = expert;
      plan.batches[batch].size = left < kBatchPairs ? left : kBatchPairs;
    }
  }
  __syncthreads();

  if (chosen != kNoExpert) {
    Batch& batch = plan.batches[shared.first_batch[chosen] + place / kBatchPairs];
    batch.pairs[place % kBatchPairs] = pair;
  }
  if (threadIdx.x == 0) *plan.batch_count = shared.batch_count;
}

// How a projection is cut: a block takes one slice of a few strips, and its warps split each strip.
struct Split {
  int slices;
  int part_bits;  // log2 of the warps on a strip
};

struct Splits {
  Split gate_up;
  Split down;
};

// Blocks are numbered by projection, then batch, then slice. The grid has room for the most batches
// that the routing could give, so its last blocks may have none.
struct Task {
  int is_down;
  int batch_index;
  int slice;
  int batch_count;

  __device__ static Task of_this_block(const Splits& splits, int batch_count) {
    const unsigned gate_up_blocks = batch_count * splits.gate_up.slices;
    const bool is_down = blockIdx.x >= gate_up_blocks;
    const unsigned index = is_down ? blockIdx.x - gate_up_blocks : blockIdx.x;
    const unsigned slices = is_down ? splits.down.slices : splits.gate_up.slices;
    return {is_down, static_cast<int>(index / slices), static_cast<int>(index % slices),
            batch_count};
  }

  __device__ bool has_batch() const { return batch_index < batch_count; }
};

// In shared memory. Both ways to fill it end with a barrier.
struct Assignment {
  Choice choices[kMaxSelfRoutedPairs];  // only when self-routed
  Task task;
  Batch batch;  // only if the task has one

  __device__ void read(const Plan& plan, const Splits& splits) {
    if (threadIdx.x < sizeof(Batch) / sizeof(int)) {
      const Task mine = Task::of_this_block(splits, *plan.batch_count);
      if (threadIdx.x == 0) task = mine;
      if (mine.has_batch()) {
        reinterpret_cast<int*>(&batch)[threadIdx.x] =
            reinterpret_cast<const int*>(plan.batches + mine.batch_index)[threadIdx.x];
      }
    }
    __syncthreads();
  }

  __device__ void route(const Params& p, const Splits& splits) {
    const int lane = lane_index();
    const int warp = warp_index();
    for (int token = warp; token < p.tokens; token += blockDim.x / kWarpSize) {
      const Choice choice = route_token(p.routing, token);
      if (lane < p.routing.top_k) choices[token * p.routing.top_k + lane] = choice;
    }
    __syncthreads();
    if (warp == 0) {
      // A lane for each pair. The first pair of each batch is its leader.
      const int expert = lane < p.pairs ? choices[lane].expert : kNoExpert;
      const unsigned lower_lanes = (1u << lane) - 1;
      const unsigned alike = __match_any_sync(kAllLanes, expert);
      const int rank = __popc(alike & lower_lanes);
      const int place = rank % kBatchPairs;
      const unsigned leaders = __ballot_sync(kAllLanes, expert != kNoExpert && place == 0);
      const int my_leader = 31 - __clz(alike & leaders & (2 * lower_lanes + 1));
      const Task mine = Task::of_this_block(splits, __popc(leaders));
      if (lane == 0) task = mine;
      if (expert != kNoExpert && __popc(leaders & ((1u << my_leader) - 1)) == mine.batch_index) {
        batch.pairs[place] = lane;
        if (place == 0) batch.expert = expert, batch.size = min(__popc(alike) - rank, kBatchPairs);
      }
    }
    __syncthreads();
  }
};

}  // namespace archwheel::mxfp4_moe::direct
