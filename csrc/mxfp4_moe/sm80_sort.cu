// The kernels around the sorted path's GEMMs. A counting sort in two launches needs no cleared
// memory: the first counts each expert's pairs in each range of tokens, and every block of the
// second adds up those counts for itself. Which slot a pair gets may vary from run to run; no sum
// depends on it.
#include <algorithm>

#include "mxfp4_moe/scatter.cuh"
#include "mxfp4_moe/scratch.h"

namespace archwheel::mxfp4_moe::sorted {

constexpr int kCountWarps = 32;
constexpr int kCombineThreads = 128;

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

// A vector of a token, in the order that input_vector_offset() describes.
__device__ inline uint4 input_vector(const Params& p, int token, int vector) {
  const uint32_t* words =
      reinterpret_cast<const uint32_t*>(token_row(p, token)) + vector / 4 * 16 + vector % 4;
  return {__ldca(words), __ldca(words + 4), __ldca(words + 8), __ldca(words + 12)};
}

struct PlainWriter {
  __device__ static void write(const Params& p, const Work& work, int token, int my_slot) {
    constexpr int kVectorsAtOnce = 4;
    const int vectors = p.hidden / kVectorColumns;
    for (int first = 0; first < vectors; first += kVectorsAtOnce * kWarpSize) {
      uint4 values[kVectorsAtOnce];
#pragma unroll
      for (int i = 0; i < kVectorsAtOnce; ++i) {
        values[i] = input_vector(p, token, min(first + i * kWarpSize + lane_index(), vectors - 1));
      }
      for_each_slot(p, my_slot, [&](int slot) {
        uint8_t* target = work.tokens + static_cast<int64_t>(slot) * kPanelRowBytes +
                          input_vector_offset(slot, lane_index() % kPanelVectors);
#pragma unroll
        for (int i = 0; i < kVectorsAtOnce; ++i) {
          const int vector = first + i * kWarpSize + lane_index();
          if (vector >= vectors) continue;
          *reinterpret_cast<uint4*>(target + vector / kPanelVectors * work.panel_bytes) = values[i];
        }
      });
    }
  }
};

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

Counted count(const Params& p, int batch_units, Context& context) {
  const int experts = std::min(p.routing.experts, p.pairs);
  const int most_units = experts + (p.pairs - experts) / kUnitSlots;
  Work work = {.panel_bytes = static_cast<int64_t>(most_units) * kUnitBytes,
               .most_batches = experts + (most_units - experts) / batch_units};
  const int range_count = std::min(ceil_div(p.tokens, kCountWarps), kMaxRanges);
  Ranges ranges = {.count = range_count, .tokens = ceil_div(p.tokens, range_count)};
  allocate(
      context, ScratchArray{work.tokens, ceil_div(p.hidden, kPanelColumns) * work.panel_bytes},
      ScratchArray{work.activations, ceil_div(p.intermediate, kPanelColumns) * work.panel_bytes},
      ScratchArray{work.slot_scales, most_units * kUnitSlots},
      ScratchArray{work.placements, p.pairs}, ScratchArray{work.batches, work.most_batches},
      ScratchArray{work.queue, 1}, ScratchArray{ranges.counts, range_count * p.routing.experts});
  launch<count_kernel, sizeof(CountShared)>(
      context, {.grid = dim3(range_count), .block = kCountWarps * kWarpSize}, p, work, ranges);
  return {work, ranges};
}

Work sort(const Params& p, int batch_units, Context& context) {
  return sort_with<PlainWriter>(p, batch_units, context);
}

void combine(const Params& p, const Work& work, const Context& context) {
  const dim3 grid(p.tokens, ceil_div(p.hidden, kCombineThreads * kVectorColumns));
  with_dtype(p.dtype, [&]<class T>() {
    launch<combine_kernel<T>, 0>(context, {.grid = grid, .block = kCombineThreads}, p, work);
  });
}

}  // namespace archwheel::mxfp4_moe::sorted
