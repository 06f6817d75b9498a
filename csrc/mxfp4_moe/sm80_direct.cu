// Routing, both projections and the combine in one launch. A block takes one batch of an expert's
// tokens and a few strips, and its warps split each strip along K; the many small blocks keep
// memory busy and balance the load. A down block starts on its weights, then waits for its batch's
// gate-up blocks. The last block to finish a slice of the output adds up the experts, in a fixed
// order.
#include <algorithm>

#include "common/launch.cuh"
#include "mxfp4_moe/direct_batches.cuh"
#include "mxfp4_moe/direct_progress.cuh"
#include "mxfp4_moe/direct_ring.cuh"
#include "mxfp4_moe/scratch.h"

namespace archwheel::mxfp4_moe::direct {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlocksPerSm = 3;
constexpr int kBlockVectors = kBlockColumns * sizeof(uint16_t) / sizeof(uint4);

struct Work {
  Splits splits;
  Plan plan;
  Progress progress;
  uint16_t* activations;  // [pairs, intermediate]
  float* expert_outputs;  // [pairs, hidden]
};

struct Shared {
  union {
    Ring ring;
    float4 sums[kBatchPairs][kStripQuads + 1];
  } warps[kWarps];
  Assignment assignment;
};

// Blocks read x in small steps, and each would otherwise wait for memory behind all the weights.
__device__ inline void prefetch_token(const Params& p, int token) {
  constexpr int kSectorColumns = 16;
  for (int column = threadIdx.x * kSectorColumns; column < p.hidden;
       column += kThreads * kSectorColumns) {
    prefetch_l2(token_row(p, token) + column);
  }
}

// The main loop: a warp multiplies its part of a strip by the first `Groups` groups of tokens.
template <class T, int Groups>
__device__ inline void multiply(StripSums<kGroups>& sums, WeightStream& stream,
                                const uint4* (&rows)[kGroups], int blocks) {
  // A lane's columns of its token in each group, each replaced by the next step's once it is used.
  // They come through L1, since the block's other strips need the same ones.
  uint4 columns[kStepBlocks][Groups];
  // Two groups leave SM 8.0 no registers to hold all of them while the ring is refilled.
  constexpr int kAhead = Groups == 1 ? kStepBlocks : kStepBlocks - 1;
  const auto load_columns = [&](int block) {
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      if (block < blocks)
        columns[block % kStepBlocks][group] = __ldca(rows[group] + block * kBlockVectors);
    }
  };
  const auto step = [&](int count) {
    if (count > kAhead) load_columns(kAhead);
    stream.wait_for_step();
#pragma unroll
    for (int i = 0; i < kStepBlocks; ++i) {
      if (i >= count) continue;  // with `break`, SM 10.0 and later put `columns` in local memory
      Fragments weights;
      decode<T>(stream.tile(i), weights);
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        const uint4 x = columns[i][group];
        multiply_group<T>(sums, group, weights, {x.x, x.y, x.z, x.w});
      }
      if (count == kStepBlocks && i < kAhead) load_columns(kStepBlocks + i);
    }
  };
#pragma unroll
  for (int i = 0; i < kAhead; ++i) load_columns(i);
#pragma unroll 1
  for (; blocks >= kStepBlocks; blocks -= kStepBlocks) {
    step(kStepBlocks);
    stream.advance();
#pragma unroll
    for (int group = 0; group < Groups; ++group) rows[group] += kStepBlocks * kBlockVectors;
  }
  if (blocks > 0) step(blocks);
  __syncwarp();
}

// Adds up the parts of a strip, which its warps have left in shared memory, and stores it.
template <class T>
__device__ inline void store_strip(const Params& p, const Work& work, const Shared& shared,
                                   int strip, int parts, const QuadTerms& terms) {
  constexpr int kTokensAtOnce = kWarpSize / kStripQuads;
  const auto& [choices, task, batch] = shared.assignment;
  const int warp = threadIdx.x / kWarpSize;
  const int part = warp & (parts - 1);
  const int quad = lane_index() % kStripQuads;
  const int strips = task.is_down ? p.down.strips : p.gate_up.strips;
  for (int token = part * kTokensAtOnce + lane_index() / kStripQuads; token < batch.size;
       token += parts * kTokensAtOnce) {
    float4 total = {};
#pragma unroll 2
    for (int other = warp - part; other < warp - part + parts; ++other) {
      const float4 term = shared.warps[other].sums[token][quad];
      total = {total.x + term.x, total.y + term.y, total.z + term.z, total.w + term.w};
    }
    const int index = (batch.pairs[token] * strips + strip) * kStripQuads + quad;
    if (task.is_down) {
      reinterpret_cast<float4*>(work.expert_outputs)[index] = terms.apply(total);
    } else {
      const float2 channels = activate(terms.apply(total), p);
      reinterpret_cast<uint32_t*>(work.activations)[index] = pack_pair<T>(channels.x, channels.y);
    }
  }
}

// The block's task, from its weights to its stored results. Ends with a barrier.
template <class T>
__device__ inline void project(const Params& p, const Work& work, Shared& shared) {
  const auto& [choices, task, batch] = shared.assignment;
  const bool is_down = warp_uniform(task.is_down);
  const Weights& weights = is_down ? p.down : p.gate_up;
  const int part_bits = is_down ? work.splits.down.part_bits : work.splits.gate_up.part_bits;
  const int lane = lane_index();
  const int warp = warp_index();
  const int part = warp & ((1 << part_bits) - 1);
  const int strip = (warp_uniform(task.slice) * kWarps + warp) >> part_bits;
  const bool has_strip = strip < weights.strips;
  const int first_block = weights.blocks * part >> part_bits;
  const int blocks = has_strip ? (weights.blocks * (part + 1) >> part_bits) - first_block : 0;
  const int read_strip = has_strip ? strip : 0;
  WeightStream stream(shared.warps[warp].ring,
                      strip_tiles(weights, batch.expert, read_strip) + first_block * kTileBytes,
                      blocks);
  const StripTerms strip_terms(weights, batch.expert, read_strip);

  const uint4* rows[kGroups];
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int pair = batch.pairs[min(group * kGroupTokens + lane / 4, batch.size - 1)];
    const uint16_t* row =
        is_down ? work.activations + pair * p.intermediate : token_row(p, pair / p.routing.top_k);
    rows[group] = reinterpret_cast<const uint4*>(row) + first_block * kBlockVectors + lane % 4;
  }
  if (threadIdx.x == 0) {
    work.progress.wait_until_cleared();
    if (is_down) work.progress.wait_for_gate_up(task.batch_index, work.splits.gate_up.slices);
  }
  if (is_down) __syncthreads();
  StripSums<kGroups> sums = {};
  warp_uniform(batch.size) <= kGroupTokens ? multiply<T, 1>(sums, stream, rows, blocks)
                                           : multiply<T, kGroups>(sums, stream, rows, blocks);

#pragma unroll
  for (int i = 0; i < 2 * kGroups; ++i) {
    shared.warps[warp].sums[i / 2 * kGroupTokens + lane % 4 * 2 + i % 2][lane / 4] =
        quad_sums(sums, i / 2, i % 2);
  }
  const QuadTerms terms = strip_terms.quad(lane % kStripQuads, weights.bias_dtype);
  __syncthreads();
  if (has_strip) store_strip<T>(p, work, shared, strip, 1 << part_bits, terms);
  __syncthreads();
}

// Writes one slice of every token's output.
template <class T>
__device__ inline void combine(const Params& p, const Work& work, int slice,
                               const Choice* all_choices) {
  constexpr int kChoicesAtOnce = 4;
  const int block_quads = (kWarps >> work.splits.down.part_bits) * kStripQuads;
  const int quad = slice * block_quads + threadIdx.x % block_quads;
  const int row_quads = p.hidden / kQuadRows;
  if (quad >= row_quads) return;
  for (int token = threadIdx.x / block_quads; token < p.tokens; token += kThreads / block_quads) {
    float4 total = {};
    const int end = (token + 1) * p.routing.top_k;
    for (int first = token * p.routing.top_k; first < end; first += kChoicesAtOnce) {
      Choice choices[kChoicesAtOnce];
      float4 outputs[kChoicesAtOnce];
#pragma unroll
      for (int i = 0; i < kChoicesAtOnce; ++i) {
        const int pair = min(first + i, end - 1);
        choices[i] = all_choices[pair];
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

template <class T, bool SelfRouted>
__global__ __launch_bounds__(kThreads,
                             kBlocksPerSm) void moe_kernel(const __grid_constant__ Params p,
                                                           const __grid_constant__ Work work) {
  constexpr int kLastWarp = kWarps - 1;
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  Assignment& assignment = shared.assignment;
  allow_next_kernel();
  wait_for_previous_kernel();
  if (blockIdx.x < p.tokens) prefetch_token(p, blockIdx.x);
  if (blockIdx.x == 0 && warp_index() == kLastWarp) work.progress.clear();
  SelfRouted ? assignment.route(p, work.splits) : assignment.read(work.plan, work.splits);
  const Task& task = assignment.task;
  if (task.has_batch()) {
    project<T>(p, work, shared);
  } else if (task.batch_index > 0) {
    return;
  } else if (threadIdx.x == 0) {  // no token chose an expert, and the zeros must still be written
    work.progress.wait_until_cleared();
  }

  if (!task.is_down) {
    if (threadIdx.x == 0) work.progress.finish_gate_up(task.batch_index);
    return;
  }
  const bool is_last = threadIdx.x == 0 && work.progress.finish_down(task.slice, task.batch_count);
  if (!__syncthreads_or(is_last)) return;
  if (threadIdx.x == kLastWarp * kWarpSize) work.progress.end_slice();
  combine<T>(p, work, task.slice, SelfRouted ? assignment.choices : work.plan.choices);
}

// Long parts waste the least on starting and ending, so K is split only to fill the GPU.
Split choose_split(const Weights& weights, int batches, const Device& device) {
  constexpr int kShortestPart = kStepBlocks;
  constexpr int kLongStripBlocks = 16 * kStepBlocks;
  constexpr int kWarpsToFillSm = 16;
  const int wanted_warps = kWarpsToFillSm * device.multiprocessors;
  const int64_t strips = static_cast<int64_t>(weights.strips) * batches;
  int bits = 0;
  while (1 << bits < kWarps && weights.blocks >> (bits + 1) >= kShortestPart &&
         strips << bits < wanted_warps) {
    ++bits;
  }
  // Long strips are still halved until the blocks run in several waves.
  if (bits == 0 && weights.blocks >= kLongStripBlocks && strips < 2 * wanted_warps) bits = 1;
  return {.slices = ceil_div(weights.strips << bits, kWarps), .part_bits = bits};
}

template <class T, bool SelfRouted>
void run_with(const Params& p, Context& context) {
  const int experts = std::min(p.routing.experts, p.pairs);
  const int most_batches = experts + (p.pairs - experts) / kBatchPairs;
  const Splits splits = {choose_split(p.gate_up, most_batches, context.device()),
                         choose_split(p.down, most_batches, context.device())};
  Work work = {.splits = splits,
               .progress = {.mark_value = Progress::random_mark(),
                            .down_slices = splits.down.slices,
                            .most_batches = most_batches}};
  allocate(context, ScratchArray{work.plan.choices, p.pairs},
           ScratchArray{work.plan.batches, most_batches}, ScratchArray{work.plan.batch_count, 1},
           ScratchArray{work.progress.mark, 1},
           ScratchArray{work.progress.counters, work.progress.counter_count()},
           ScratchArray{work.activations, p.pairs * p.intermediate},
           ScratchArray{work.expert_outputs, p.pairs * p.hidden});
  if (!SelfRouted) {
    launch<plan_kernel, sizeof(PlanShared)>(context, {.grid = 1, .block = kMaxDirectPairs}, p,
                                            work.plan);
  }
  const unsigned blocks = most_batches * (splits.gate_up.slices + splits.down.slices);
  launch<moe_kernel<T, SelfRouted>, sizeof(Shared)>(context, {.grid = blocks, .block = kThreads}, p,
                                                    work);
}

bool suits(const Params& p) {
  // Past this average, an expert's second batch costs more than sorting does. Real routing is
  // uneven, and more so among many experts.
  constexpr int kPairsPerExpert = 10;
  constexpr int kMostPairs = kMaxDirectPairs / 2;
  // Offsets in the scratch arrays are 32-bit.
  constexpr int kMaxSize = 1 << 17;
  const int most_pairs = std::max(kMaxSelfRoutedPairs, kPairsPerExpert * p.routing.experts);
  return p.pairs <= std::min(most_pairs, kMostPairs) && p.hidden <= kMaxSize &&
         p.intermediate <= kMaxSize;
}

void run(const Params& p, Context& context) {
  with_dtype(p.dtype, [&]<class T>() {
    p.pairs <= kMaxSelfRoutedPairs ? run_with<T, true>(p, context) : run_with<T, false>(p, context);
  });
}

}  // namespace archwheel::mxfp4_moe::direct
