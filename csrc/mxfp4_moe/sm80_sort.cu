// The kernels around the sorted path's GEMMs. A counting sort in two launches needs no cleared
// memory: the first counts each expert's pairs in each range of tokens, and every block of the
// second adds up those counts for itself. Which slot a pair gets may vary from run to run; no sum
// depends on it.
#include <algorithm>

#include "common/launch.cuh"
#include "mxfp4_moe/routing.cuh"
#include "mxfp4_moe/scratch.h"
#include "mxfp4_moe/sorted_tasks.cuh"

namespace archwheel::mxfp4_moe::sorted {

constexpr int kMaxRanges = 64;
constexpr int kCountWarps = 32;
constexpr int kScatterWarps = 8;
constexpr int kScatterBlocksPerRange = 8;
constexpr int kCombineThreads = 128;
constexpr int kVectorColumns = 8;
constexpr int kPanelVectors = kPanelColumns / kVectorColumns;

struct Ranges {
  int* counts;  // [ranges, experts]
  int tokens;   // in each range
};

struct CountShared {
  int counts[kMaxExperts];
};

// A block for each range, a warp for each token. Slots count from the range's first for now.
__global__ __launch_bounds__(kCountWarps* kWarpSize) void count_kernel(const Params p,
                                                                       const Work work,
                                                                       const Ranges ranges) {
  static_assert(kCountWarps * kWarpSize == kMaxExperts);
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<CountShared*>(memory);
  shared.counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_previous_kernel();
  allow_next_kernel();
  const int first = blockIdx.x * ranges.tokens;
  const int end = min(first + ranges.tokens, p.tokens);
  for (int token = first + warp_index(); token < end; token += kCountWarps) {
    const auto [expert, weight] = route_token(p.routing, token);
    if (lane_index() < p.routing.top_k) {
      const int slot = expert == kNoExpert ? 0 : atomicAdd(&shared.counts[expert], 1);
      work.placements[token * p.routing.top_k + lane_index()] = {expert, slot, weight};
    }
  }
  __syncthreads();
  if (threadIdx.x < p.routing.experts) {
    ranges.counts[blockIdx.x * p.routing.experts + threadIdx.x] = shared.counts[threadIdx.x];
  }
}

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
      work.batches[batch] = {.expert = expert, .first_slot = slot, .units = share};
      units -= share;
      slot += share * kUnitSlots;
    }
  }
  if (writes_batches && lane_index() == 0) *work.queue = {.batch_count = batch_count};
}

// For one warp, whose lane i holds the slot of choice i, or -1.
__device__ inline void scatter_token(const Params& p, const Work& work, int token, int my_slot) {
  constexpr int kVectorsAtOnce = 4;
  const auto* words = reinterpret_cast<const uint32_t*>(token_row(p, token));
  const int vectors = p.hidden / kVectorColumns;
  for (int first = 0; first < vectors; first += kVectorsAtOnce * kWarpSize) {
    uint4 values[kVectorsAtOnce];
#pragma unroll
    for (int i = 0; i < kVectorsAtOnce; ++i) {
      const int vector = min(first + i * kWarpSize + lane_index(), vectors - 1);
      const uint32_t* column = words + vector / 4 * 16 + vector % 4;
      values[i] = {__ldca(column), __ldca(column + 4), __ldca(column + 8), __ldca(column + 12)};
    }
    for (int choice = 0; choice < p.routing.top_k; ++choice) {
      const int slot = __shfl_sync(kAllLanes, my_slot, choice);
      if (slot < 0) continue;
      uint8_t* target = work.tokens + static_cast<int64_t>(slot) * kPanelRowBytes +
                        input_vector_offset(slot, lane_index() % kPanelVectors);
#pragma unroll
      for (int i = 0; i < kVectorsAtOnce; ++i) {
        const int vector = first + i * kWarpSize + lane_index();
        if (vector >= vectors) continue;
        *reinterpret_cast<uint4*>(target + vector / kPanelVectors * work.panel_bytes) = values[i];
      }
    }
  }
}

// A row of blocks for each range, a warp for each token.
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
    scatter_token(p, work, token, slot);
  }
}

// A block for each token, a thread for each vector.
template <class T>
__global__ __launch_bounds__(kCombineThreads) void combine_kernel(const Params p, const Work work) {
  constexpr int kChoicesAtOnce = 4;
  wait_for_previous_kernel();
  allow_next_kernel();
  const int token = blockIdx.x;
  const int vector = blockIdx.y * kCombineThreads + threadIdx.x;
  if (vector * kVectorColumns >= p.hidden) return;
  const uint8_t* column = work.tokens + vector / kPanelVectors * work.panel_bytes +
                          vector % kPanelVectors * kVectorBytes;
  float totals[kVectorColumns] = {};
  const int end = (token + 1) * p.routing.top_k;
  for (int first = token * p.routing.top_k; first < end; first += kChoicesAtOnce) {
    float weights[kChoicesAtOnce];
    uint4 outputs[kChoicesAtOnce];
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const Placement placement = work.placements[min(first + i, end - 1)];
      const bool counts = first + i < end && placement.slot >= 0;
      const uint8_t* source = column + static_cast<int64_t>(placement.slot) * kPanelRowBytes;
      weights[i] = counts ? placement.weight : 0;
      outputs[i] = counts ? __ldcg(reinterpret_cast<const uint4*>(source)) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const auto* columns = reinterpret_cast<const ExpertOutput*>(outputs + i);
#pragma unroll
      for (int j = 0; j < kVectorColumns; ++j) totals[j] += weights[i] * float{columns[j]};
    }
  }
  reinterpret_cast<uint4*>(static_cast<T*>(p.out) + token * p.out_stride)[vector] = {
      pack_pair<T>(totals[0], totals[1]), pack_pair<T>(totals[2], totals[3]),
      pack_pair<T>(totals[4], totals[5]), pack_pair<T>(totals[6], totals[7])};
}

Work sort(const Params& p, int batch_units, Context& context) {
  const int experts = std::min(p.routing.experts, p.pairs);
  const int most_units = experts + (p.pairs - experts) / kUnitSlots;
  Work work = {.panel_bytes = static_cast<int64_t>(most_units) * kUnitBytes,
               .most_batches = experts + (most_units - experts) / batch_units};
  const int range_count = std::min(ceil_div(p.tokens, kCountWarps), kMaxRanges);
  Ranges ranges = {.tokens = ceil_div(p.tokens, range_count)};
  allocate(
      context, ScratchArray{work.tokens, ceil_div(p.hidden, kPanelColumns) * work.panel_bytes},
      ScratchArray{work.activations, ceil_div(p.intermediate, kPanelColumns) * work.panel_bytes},
      ScratchArray{work.placements, p.pairs}, ScratchArray{work.batches, work.most_batches},
      ScratchArray{work.queue, 1}, ScratchArray{ranges.counts, range_count * p.routing.experts});
  launch<count_kernel, sizeof(CountShared)>(
      context, {.grid = dim3(range_count), .block = kCountWarps * kWarpSize}, p, work, ranges);
  launch<scatter_kernel, sizeof(ScatterShared)>(
      context,
      {.grid = dim3(kScatterBlocksPerRange, range_count), .block = kScatterWarps * kWarpSize}, p,
      work, ranges, batch_units);
  return work;
}

void combine(const Params& p, const Work& work, const Context& context) {
  const dim3 grid(p.tokens, ceil_div(p.hidden, kCombineThreads * kVectorColumns));
  with_dtype(p.dtype, [&]<class T>() {
    launch<combine_kernel<T>, 0>(context, {.grid = grid, .block = kCombineThreads}, p, work);
  });
}

}  // namespace archwheel::mxfp4_moe::sorted
