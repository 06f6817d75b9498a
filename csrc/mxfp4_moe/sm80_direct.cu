// One launch for each projection. A block takes one batch of an expert's tokens and a few strips,
// and its warps split each strip along K. Weights go from global memory straight to registers, as
// do the tokens, which are read in place; the many small blocks keep memory busy and balance the
// load. The last block to finish a strip of the down projection adds up the experts, in a fixed
// order.
#include <algorithm>

#include "common/launch.cuh"
#include "mxfp4_moe/direct_batches.cuh"
#include "mxfp4_moe/direct_stream.cuh"
#include "mxfp4_moe/scratch.h"

namespace archwheel::mxfp4_moe::direct {

constexpr int kWarps = 8;

struct Work {
  Plan plan;
  uint16_t* activations;  // [pairs, intermediate]
  float* expert_outputs;  // [pairs, hidden]
  int* finished_batches;  // [strips of the down projection]
  int prefetched_batches;
  int prefetch_stride;
};

// How the warps of a block share its work.
struct Split {
  int strips;
  int parts;  // of K, for each strip
};

template <int Groups>
struct Shared {
  union {
    Ring ring;
    float4 sums[Groups * kGroupTokens][kStripQuads + 1];
  } warps[kWarps];
  Assignment assignment;
};

__device__ inline void prefetch_range(const uint8_t* first, int bytes, int stride) {
  for (int offset = lane_index() * stride; offset < bytes; offset += kWarpSize * stride) {
    prefetch_l2(first + offset);
  }
}

// Each warp of a batch fetches an equal share of the expert's down projection into L2.
__device__ inline void prefetch_down(const Params& p, int expert, int stride) {
  const int64_t tiles = static_cast<int64_t>(p.down.strips) * p.down.blocks;
  const int warps = blockDim.x / kWarpSize;
  const int share = ceil_div<unsigned>(tiles, gridDim.x * warps);
  const int64_t first = static_cast<int64_t>(blockIdx.x * warps + warp_index()) * share;
  prefetch_range(strip_tiles(p.down, expert, 0) + first * kTileBytes,
                 min(static_cast<int64_t>(share), tiles - first) * kTileBytes, stride);
}

template <class T, bool Down, int Groups>
__device__ void project(const Params& p, const Work& work, Split split, Shared<Groups>& shared) {
  const Weights& weights = Down ? p.down : p.gate_up;
  const Batch& batch = shared.assignment.batch;
  const int lane = lane_index();
  const int warp = warp_index();
  const int part = warp & (split.parts - 1);
  const int strip = blockIdx.x * split.strips + (warp >> __popc(split.parts - 1));
  const bool has_strip = strip < weights.strips;
  const int first_block = weights.blocks * part >> __popc(split.parts - 1);
  const int blocks =
      has_strip ? (weights.blocks * (part + 1) >> __popc(split.parts - 1)) - first_block : 0;
  const uint8_t* tiles = strip_tiles(weights, batch.expert, strip) + first_block * kTileBytes;
  WeightStream stream(shared.warps[warp].ring, tiles, blocks);
  const StripTerms strip_terms(weights, batch.expert, has_strip ? strip : 0);

  const T* rows[Groups];
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    const int pair = batch.pairs[min(group * kGroupTokens + lane / 4, batch.size - 1)];
    rows[group] = Down ? reinterpret_cast<const T*>(work.activations) + pair * p.intermediate
                       : static_cast<const T*>(p.x) + pair / p.routing.top_k * p.x_stride;
    rows[group] += first_block * kBlockColumns;
  }
  if (Down) wait_for_previous_kernel();
  StripSums<Groups> sums = {};
  multiply<T>(sums, stream, rows, blocks, batch.size);
  if (!Down && blockIdx.y + work.prefetched_batches >= shared.assignment.batch_count) {
    prefetch_down(p, batch.expert, work.prefetch_stride);
  }

#pragma unroll
  for (int i = 0; i < 2 * Groups; ++i) {
    shared.warps[warp].sums[i / 2 * kGroupTokens + lane % 4 * 2 + i % 2][lane / 4] =
        quad_sums(sums, i / 2, i % 2);
  }
  const int quad = lane % kStripQuads;
  const QuadTerms terms = strip_terms.quad(quad, weights.bias_dtype);
  __syncthreads();
  if (!has_strip) return;
  constexpr int kTokensAtOnce = kWarpSize / kStripQuads;
  for (int token = part * kTokensAtOnce + lane / kStripQuads; token < batch.size;
       token += split.parts * kTokensAtOnce) {
    float4 total = {};
    for (int other = warp - part; other < warp - part + split.parts; ++other) {
      const float4 term = shared.warps[other].sums[token][quad];
      total = {total.x + term.x, total.y + term.y, total.z + term.z, total.w + term.w};
    }
    const int index = (batch.pairs[token] * weights.strips + strip) * kStripQuads + quad;
    if (Down) {
      reinterpret_cast<float4*>(work.expert_outputs)[index] = terms.apply(total);
    } else {
      reinterpret_cast<uint32_t*>(work.activations)[index] = activate<T>(terms.apply(total), p);
    }
  }
}

// Writes the block's strips of every token's output.
template <class T, class GetChoice>
__device__ void combine(const Params& p, const Work& work, Split split, GetChoice get_choice) {
  constexpr int kChoicesAtOnce = 4;
  const int block_quads = split.strips * kStripQuads;
  const int quad = blockIdx.x * block_quads + threadIdx.x % block_quads;
  const int row_quads = p.hidden / kQuadRows;
  if (quad >= row_quads) return;
  for (int token = threadIdx.x / block_quads; token < p.tokens; token += blockDim.x / block_quads) {
    float4 total = {};
    const int end = (token + 1) * p.routing.top_k;
    for (int first = token * p.routing.top_k; first < end; first += kChoicesAtOnce) {
      Choice choices[kChoicesAtOnce];
      float4 outputs[kChoicesAtOnce];
#pragma unroll
      for (int i = 0; i < kChoicesAtOnce; ++i) {
        const int pair = min(first + i, end - 1);
        choices[i] = get_choice(pair);
        outputs[i] =
            __ldcg(reinterpret_cast<float4*>(work.expert_outputs) + pair * row_quads + quad);
      }
#pragma unroll
      for (int i = 0; i < kChoicesAtOnce; ++i) {
        if (first + i >= end || choices[i].expert == kNoExpert) continue;
        const float weight = choices[i].weight;
        total = {total.x + weight * outputs[i].x, total.y + weight * outputs[i].y,
                 total.z + weight * outputs[i].z, total.w + weight * outputs[i].w};
      }
    }
    reinterpret_cast<uint2*>(static_cast<T*>(p.out) + token * p.out_stride)[quad] =
        pack_quad<T>(total);
  }
}

// The gate-up launch lets the down launch start only once all earlier work has ended, so that one
// may read the routing and the weights before it waits.
template <class T, bool Down, int Groups>
__global__ __launch_bounds__(kWarps* kWarpSize,
                             Groups == 1 ? 4 : 3) void gemm_kernel(const Params p, const Work work,
                                                                   const Split split) {
  constexpr bool kSelfRouted = Groups == kSelfRoutedGroups;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<Groups>*>(memory);
  Assignment& assignment = shared.assignment;
  if (!Down) wait_for_previous_kernel();
  allow_next_kernel();
  kSelfRouted ? assignment.route<Down>(p) : assignment.read<Down>(work.plan);
  const bool has_batch = blockIdx.y < assignment.batch_count;
  if (has_batch) project<T, Down>(p, work, split, shared);

  if constexpr (Down) {
    if (!has_batch && blockIdx.y > 0) return;
    // With no batch at all, the first row of blocks is left to write the zeros.
    if (!has_batch) wait_for_previous_kernel();
    __syncthreads();
    const bool is_last =
        threadIdx.x == 0 && fetch_add_acquire_release(work.finished_batches + blockIdx.x, 1) + 1 >=
                                assignment.batch_count;
    if (!__syncthreads_or(is_last)) return;
    combine<T>(p, work, split, [&](int pair) {
      return kSelfRouted ? assignment.choices[pair]
                         : as<Choice>(__ldcg(reinterpret_cast<int2*>(work.plan.choices) + pair));
    });
  } else if (blockIdx.x == 0 && blockIdx.y == 0) {
    for (int i = threadIdx.x; i < p.down.strips; i += blockDim.x) work.finished_batches[i] = 0;
  }
}

// Long parts waste the least on starting and ending, but there must be enough to fill the GPU.
Split choose_split(const Weights& weights, int batches, const Device& device, bool down) {
  constexpr int kWarpsToFillSm = 16;
  constexpr int kShortestPart = 2 * kStepBlocks;
  const int64_t strips = static_cast<int64_t>(weights.strips) * batches;
  int parts = weights.blocks >= 8 * kShortestPart ? 2 : 1;
  while (parts < kWarps && weights.blocks >= parts * kShortestPart &&
         strips * parts < kWarpsToFillSm * device.multiprocessors) {
    parts *= 2;
  }
  const int k_parts = parts;
  return {.strips = kWarps / k_parts, .parts = k_parts};
}

template <class T, bool Down, int Groups>
void launch_gemm(const Params& p, const Work& work, int batches, const Context& context) {
  const Weights& weights = Down ? p.down : p.gate_up;
  const Split split = choose_split(weights, batches, context.device(), Down);
  launch<gemm_kernel<T, Down, Groups>, sizeof(Shared<Groups>)>(
      context,
      {.grid = dim3(ceil_div(weights.strips, split.strips), batches),
       .block = dim3(split.strips * split.parts * kWarpSize)},
      p, work, split);
}

template <class T, int Groups>
void run_with(const Params& p, Context& context) {
  constexpr int kBatchPairs = Groups * kGroupTokens;
  const int experts = std::min(p.routing.experts, p.pairs);
  const int most_batches = experts + (p.pairs - experts) / kBatchPairs;
  const int64_t down_bytes = static_cast<int64_t>(p.down.strips) * p.down.blocks * kTileBytes;
  const int prefetched_batches = 0 * down_bytes;
  const int prefetch_stride = 128;
  Work work = {.prefetched_batches = prefetched_batches, .prefetch_stride = prefetch_stride};
  allocate(context, ScratchArray{work.plan.choices, p.pairs},
           ScratchArray{work.plan.batches, most_batches}, ScratchArray{work.plan.batch_count, 1},
           ScratchArray{work.activations, p.pairs * p.intermediate},
           ScratchArray{work.expert_outputs, p.pairs * p.hidden},
           ScratchArray{work.finished_batches, p.down.strips});
  if (Groups == kPlannedGroups) {
    launch<plan_kernel, sizeof(PlanShared)>(context, {.grid = 1, .block = kMaxDirectPairs}, p,
                                            work.plan);
  }
  launch_gemm<T, false, Groups>(p, work, most_batches, context);
  launch_gemm<T, true, Groups>(p, work, most_batches, context);
}

bool suits(const Params& p, int tokens_per_expert) {
  // Offsets within an expert and within the scratch arrays are 32-bit.
  constexpr int kMaxSize = 1 << 17;
  const int most_pairs = std::max(kMaxSelfRoutedPairs, tokens_per_expert * p.routing.experts);
  return p.pairs <= std::min(most_pairs, kMaxDirectPairs) && p.hidden <= kMaxSize &&
         p.intermediate <= kMaxSize;
}

void run(const Params& p, Context& context) {
  const int self_routed_pairs = kMaxSelfRoutedPairs;
  with_dtype(p, [&]<class T>() {
    p.pairs <= self_routed_pairs ? run_with<T, kSelfRoutedGroups>(p, context)
                                 : run_with<T, kPlannedGroups>(p, context);
  });
}

}  // namespace archwheel::mxfp4_moe::direct
