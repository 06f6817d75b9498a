// One block's part of a decode step: up to 16 rows against a range of keys.
//
// The warps take turns of 16 keys, each through a private ring in shared memory, so the main loop
// has no block-wide barrier. Their results are merged at the end, in a fixed order.
#pragma once

#include "sink_attention/routing.h"
#include "sink_attention/warp_mma.cuh"

namespace archwheel::sink_attention {

inline constexpr int kDecodeKeys = 16;
inline constexpr int kDecodeStages = 3;

template <int D>
struct DecodeShape {
  static constexpr int kWarps = 512 / D;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kQuads = D / 4;  // a thread finishes four columns of a row
};

// Attention over some of a row's keys, before the sink and the division.
template <int D>
struct PartialRow {
  float4 sums[D / 4];
  float peak;
  float weight;
};

// Four columns of a PartialRow.
struct Partial {
  float4 sums = {};
  float peak = kNoPeak;
  float weight = 0;

  template <int D>
  __device__ static Partial load(const PartialRow<D>& row, int quad) {
    return {row.sums[quad], row.peak, row.weight};
  }

  template <int D>
  __device__ void store(PartialRow<D>& row, int quad) const {
    row.sums[quad] = sums;
    if (quad == 0) {
      row.peak = peak;
      row.weight = weight;
    }
  }

  // Merges part(0) to part(Count - 1), all loaded before the first is needed.
  template <int Count, class Part>
  __device__ static Partial merge(Part part) {
    Partial parts[Count];
    Partial all;
#pragma unroll
    for (int i = 0; i < Count; ++i) parts[i] = part(i);
#pragma unroll
    for (const Partial& one : parts) all.peak = max(all.peak, one.peak);
#pragma unroll
    for (const Partial& one : parts) {
      const float factor = fast_exp2(one.peak - all.peak);
      all.weight += factor * one.weight;
      all.sums.x += factor * one.sums.x;
      all.sums.y += factor * one.sums.y;
      all.sums.z += factor * one.sums.z;
      all.sums.w += factor * one.sums.w;
    }
    return all;
  }

  template <class T>
  __device__ void finish(float sink_log2, T* row, int quad) const {
    const float factor = output_factor(peak, weight, sink_log2);
    reinterpret_cast<uint2*>(row)[quad] = {pack_pair<T>(sums.x * factor, sums.y * factor),
                                           pack_pair<T>(sums.z * factor, sums.w * factor)};
  }
};

template <int D>
struct DecodeShared {
  union Warp {
    KeyValueTile<kDecodeKeys, D> ring[kDecodeStages];
    struct {
      PartialRow<D> rows[kDecodeRows];
      float sinks_log2[kDecodeRows];
    } result;
  } warps[DecodeShape<D>::kWarps];

  __device__ Partial merged(int row, int quad) const {
    return Partial::merge<DecodeShape<D>::kWarps>(
        [&](int warp) { return Partial::load(warps[warp].result.rows[row], quad); });
  }

  __device__ float sink_log2(int row) const { return warps[0].result.sinks_log2[row]; }
};

// How a decode grid is laid out: KV heads vary fastest, since their keys are often neighbours in
// memory, then a sequence's blocks of 16 rows.
struct DecodeGrid {
  int decode_tokens;
  Divisor kv_heads;
  Divisor width;  // blocks per sequence and range of keys

  DecodeGrid(const Params& p, int tokens)
      : decode_tokens(tokens),
        kv_heads(p.kv_heads),
        width(p.kv_heads * ceil_div(tokens * p.group.value, kDecodeRows)) {}

  __device__ bool serves(const Sequence& sequence) const {
    return sequence.tokens > 0 && sequence.tokens <= decode_tokens;
  }

  __device__ RowBlock rows_of(const Params& p, const Sequence& sequence, int column) const {
    const int block = kv_heads.divide(column);
    return RowBlock::of(p, sequence, column - block * kv_heads.value, block * kDecodeRows,
                        serves(sequence) ? kDecodeRows : 0);
  }
};

struct KeyRange {
  int begin;
  int end;

  // Part `split` of `splits` nearly equal parts of the keys that the rows see.
  __device__ static KeyRange of(const Params& p, const RowBlock& block, int split, int splits) {
    const int begin = block.key_begin(p);
    const int end = block.key_end(p);
    const int length = ceil_div<unsigned>(end - begin, splits * kDecodeKeys) * kDecodeKeys;
    return {begin + split * length, min(begin + (split + 1) * length, end)};
  }
};

template <class T, int D>
__device__ inline void load_queries(const Params& p, const RowBlock& block,
                                    uint32_t (&queries)[D / 16][4]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = fragment_row(half);
    const auto* pairs =
        reinterpret_cast<const uint32_t*>(block.address<T>(p, p.q, row)) + lane_index() % 4;
#pragma unroll
    for (int chunk = 0; chunk < D / kChunkElements; ++chunk) {
      queries[chunk / 2][chunk % 2 * 2 + half] = row < block.rows ? pairs[4 * chunk] : 0;
    }
  }
}

// Afterwards any thread may call shared.merged() and shared.sink_log2().
template <class T, int D>
__device__ inline void decode_keys(const Params& p, const RowBlock& block, const KeyRange& range,
                                   DecodeShared<D>& shared) {
  constexpr int kStride = DecodeShape<D>::kWarps * kDecodeKeys;
  const int warp = threadIdx.x / kWarpSize;
  const int begin = range.begin + warp * kDecodeKeys;
  auto& mine = shared.warps[warp];
  Softmax<T, D, kDecodeKeys> softmax[1];
  softmax[0].reset();
  const auto load_sink = [&] {
    return load_sink_log2(p, block.head(p, lane_index() % kDecodeRows));
  };
  float sink_log2;

  if (begin < range.end) {
    const KeyCopier<T, D, kDecodeKeys> copier(p, block, range.end);
    int pages[kDecodeStages + 1];
#pragma unroll
    for (int i = 0; i <= kDecodeStages; ++i) pages[i] = copier.look_up(begin + i * kStride);
    uint32_t queries[1][D / 16][4];
    load_queries<T, D>(p, block, queries[0]);
    const auto fetch = [&](int key, int page, int stage) {
      if (key < range.end) copier.copy(key, page, mine.ring[stage], 0);
      commit_copies();
    };
#pragma unroll
    for (int i = 0; i < kDecodeStages; ++i) fetch(begin + i * kStride, pages[i], i);
    sink_log2 = load_sink();

    int page = pages[kDecodeStages];
    int stage = 0;
#pragma unroll 1
    for (int key = begin; key < range.end; key += kStride) {
      wait_for_copies<kDecodeStages - 1>();
      __syncwarp();
      float scores[1][kDecodeKeys / 8][4];
      multiply_keys<T>(queries, mine.ring[stage].k, scores);
      // Ranges end on whole turns, or where the last row's keys do, so this also hides the zeros.
      if (block.needs_mask(p, key, kDecodeKeys)) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          mask_row(scores[0], half, block.position(p, fragment_row(half)) - key, p.window);
        }
      }
      uint32_t weights[1][kDecodeKeys / 16][4];
      softmax[0].weigh(scores[0], p.scale_log2, weights[0]);
      multiply_values<T>(weights, mine.ring[stage].v, softmax);
      __syncwarp();
      fetch(key + kDecodeStages * kStride, page, stage);
      page = copier.look_up(key + (kDecodeStages + 1) * kStride);
      stage = stage + 1 == kDecodeStages ? 0 : stage + 1;
    }
  } else {
    sink_log2 = load_sink();
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = softmax[0].row_weight(half);
    if (fragment_row(half) >= block.rows) continue;
    PartialRow<D>& row = mine.result.rows[fragment_row(half)];
#pragma unroll
    for (int chunk = 0; chunk < D / kChunkElements; ++chunk) {
      const float* pair = &softmax[0].sums[chunk][2 * half];
      reinterpret_cast<float2*>(row.sums)[4 * chunk + lane_index() % 4] = {pair[0], pair[1]};
    }
    if (lane_index() % 4 == 0) {
      row.peak = softmax[0].peak[half];
      row.weight = weight;
    }
  }
  if (threadIdx.x < kDecodeRows) mine.result.sinks_log2[threadIdx.x] = sink_log2;
  __syncthreads();
}

// Calls `visit(row, quad)` once in the block for each four columns of each row.
template <int D, class Visit>
__device__ inline void for_each_quad(int rows, Visit visit) {
  using Shape = DecodeShape<D>;
#pragma unroll 1
  for (int row = threadIdx.x / Shape::kQuads; row < rows; row += Shape::kThreads / Shape::kQuads) {
    visit(row, threadIdx.x % Shape::kQuads);
  }
}

}  // namespace archwheel::sink_attention
