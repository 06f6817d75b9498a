// A team of warps' part of a decode step: up to 64 rows against a range of keys.
//
// A warp has 16 rows, and a crew is the one, two or four warps that the rows need. Crews take turns
// at the keys, each through a ring of its own in shared memory, so a crew of one has no barrier.
// Each warp copies 16 keys of a turn, and multiplies all of them. The crews' results are merged at
// the end, in a fixed order.
//
// Order: a lane waits for its own copies, of keys and of page numbers, and the crew's barrier shows
// them to the other lanes. A second one puts the reads before the next copies. All is in one proxy.
#pragma once

#include "sink_attention/partial.cuh"
#include "sink_attention/routing.cuh"
#include "sink_attention/warp_mma.cuh"

namespace archwheel::sink_attention {

inline constexpr int kDecodeKeys = 16;  // that a warp copies at a time

template <int D>
struct DecodeShape {
  static constexpr int kWarps = 512 / D;
  static constexpr int kThreads = kWarps * kWarpSize;
};

// Up to here, leaving a sequence's keys to one block costs less than a second launch to merge them.
inline int most_unsplit_keys(const Params& p) { return p.head_dim == 64 ? 1536 : 768; }

// Consecutive warps of a block.
struct Team {
  int first_warp;
  int warps;

  __device__ int thread() const { return threadIdx.x - first_warp * kWarpSize; }
  __device__ int threads() const { return warps * kWarpSize; }
};

template <int D, bool Float8, int Crew>
struct DecodeShared {
  static constexpr int kStages = Float8 ? 5 : 3;  // what 99 KiB allow
  static constexpr int kCrews = DecodeShape<D>::kWarps / Crew;

  union {
    KeyValueTile<Crew * kDecodeKeys, D, Float8> ring[kStages];
    struct {
      PartialRow<D> rows[Crew * kWarpRows];
      float sinks_log2[Crew * kWarpRows];
    } result;
  } crews[kCrews];
  // Of the keys that will replace each stage.
  int next_pages[DecodeShape<D>::kWarps][kStages][kDecodeKeys];

  __device__ Partial merged(const Team& team, int row, int quad) const {
    const auto part = [&](int i) {
      return Partial::load(crews[team.first_warp / Crew + i].result.rows[row], quad);
    };
    if (kCrews == 1 || team.warps == Crew) return part(0);
    if (team.warps == DecodeShape<D>::kWarps) return Partial::merge<kCrews>(part);
    return Partial::merge<(kCrews + 1) / 2>(
        [&](int i) { return i * Crew < team.warps ? part(i) : Partial{}; });
  }

  __device__ float sink_log2(const Team& team, int row) const {
    return crews[team.first_warp / Crew].result.sinks_log2[row];
  }
};

// How a decode grid is laid out: KV heads vary fastest, since their keys are often neighbours in
// memory, then a sequence's blocks of rows.
struct DecodeGrid {
  int decode_tokens;
  bool is_beside_prefill;
  Divisor kv_heads;
  Divisor block_rows;
  Divisor width;  // teams per sequence and range of keys

  DecodeGrid(const Params& p, DecodeShare share, int crew)
      : decode_tokens(share.tokens),
        is_beside_prefill(share.is_beside_prefill),
        kv_heads(p.kv_heads),
        block_rows(crew * kWarpRows),
        width(p.kv_heads * ceil_div(share.tokens * p.group.value, block_rows.value)) {}

  // Decode shares no row with the prefill kernel before it, and so takes the SMs that it leaves.
  // That kernel lets this one start only after its own wait, so the inputs are written by then.
  __device__ void wait_for_inputs() const {
    is_beside_prefill ? __threadfence() : wait_for_previous_kernel();
  }

  // Later kernels wait for this one alone, so it must not end before the prefill.
  __device__ void outlast_prefill(bool is_last_block) const {
    if (is_beside_prefill && is_last_block) wait_for_previous_kernel();
  }

  __device__ bool serves(const Sequence& sequence) const {
    return sequence.tokens > 0 && sequence.tokens <= decode_tokens;
  }

  __device__ RowBlock rows_of(const Params& p, const Sequence& sequence, int column) const {
    const int block = kv_heads.divide(column);
    return RowBlock::of(p, sequence, column - block * kv_heads.value, block * block_rows.value,
                        serves(sequence) ? block_rows.value : 0);
  }
};

template <class T, int D, bool Float8>
__device__ inline void load_queries(const Params& p, const RowBlock& block,
                                    uint32_t (&queries)[D / 16][4]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = fragment_row(half);
    const auto* pairs = reinterpret_cast<const uint32_t*>(block.address<T>(p, p.q, row));
#pragma unroll
    for (int chunk = 0; chunk < D / kChunkElements; ++chunk) {
      queries[chunk / 2][chunk % 2 * 2 + half] =
          row < block.rows ? pairs[query_pair<Float8>(chunk / 2, chunk % 2)] : 0;
    }
  }
}

// After this and a barrier, the team may call shared.merged() and shared.sink_log2().
template <class T, int D, bool Float8, int Crew>
__device__ inline void decode_keys(const Params& p, const Team& team, const RowBlock& team_rows,
                                   int split, int splits, DecodeShared<D, Float8, Crew>& shared) {
  constexpr int kStages = DecodeShared<D, Float8, Crew>::kStages;
  constexpr int kKeys = Crew * kDecodeKeys;
  const KeyRange range = team_rows.keys(p).part<kKeys>(split, splits);
  const int stride = team.warps * kDecodeKeys;
  const unsigned warp = warp_index();
  const int member = warp % Crew;
  const int begin = range.begin + (warp - member - team.first_warp) * kDecodeKeys;
  const int first_copied = member * kDecodeKeys;
  const int first_row = member * kWarpRows;
  const RowBlock block = {team_rows.sequence, team_rows.kv_head, team_rows.first_row + first_row,
                          min(team_rows.rows - first_row, kWarpRows)};
  auto& ours = shared.crews[warp / Crew];
  const auto sync_crew = [&] {
    Crew == 1 ? __syncwarp() : sync_named_barrier(1 + warp / Crew, Crew * kWarpSize);
  };
  Softmax<WeightType<T, Float8>, D, kKeys> softmax[1];
  softmax[0].reset();
  const auto load_sink = [&] { return load_sink_log2(p, block.head(p, lane_index() % kWarpRows)); };
  float sink_log2;

  if (begin < range.end) {
    const KeyCopier<D, kDecodeKeys, Float8, /*ReadOnce=*/true> copier(p, block, range.end);
    int pages[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) pages[i] = copier.look_up(begin + first_copied + i * stride);
    uint32_t queries[1][D / 16][4];
    load_queries<T, D, Float8>(p, block, queries[0]);
    sink_log2 = load_sink();
    const CacheScales<Float8> scales(p, block.kv_head);
    const auto fetch = [&](int key, int page, int stage) {
      const int next_key = key + kStages * stride;
      if (key < range.end) copier.copy(key + first_copied, page, ours.ring[stage], first_copied);
      if (next_key < range.end) {
        copier.start_look_up(next_key + first_copied, shared.next_pages[warp][stage]);
      }
      commit_copies();
    };
    const auto multiply = [&](int key, int stage) {
      float scores[1][kKeys / 8][4];
      multiply_keys<T>(queries, ours.ring[stage], scores);
      // Ranges end on whole turns, or where the last row's keys do, so this also hides the zeros.
      if (block.needs_mask(p, key, kKeys)) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          mask_row(scores[0], half, block.position(p, fragment_row(half)) - key, p.window);
        }
      }
      uint32_t weights[1][kKeys / 16][4];
      if (key == begin) {
        softmax[0].weigh_first(scores[0], scales.scores_log2, weights[0]);
      } else {
        softmax[0].weigh(scores[0], scales.scores_log2, weights[0]);
      }
      multiply_values(weights, ours.ring[stage], softmax);
    };
#pragma unroll
    for (int i = 0; i < kStages; ++i) fetch(begin + i * stride, pages[i], i);

    int stage = 0;
#pragma unroll 1
    for (int key = begin; key < range.end; key += stride) {
      wait_for_copies<kStages - 1>();
      sync_crew();
      const int page = copier.finish_look_up(shared.next_pages[warp][stage]);
      if (Crew == 1 || block.rows > 0) multiply(key, stage);
      sync_crew();
      fetch(key + kStages * stride, page, stage);

      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    scales.finish_sums(softmax[0].sums);
  } else {
    sink_log2 = load_sink();
  }

  store_partial_rows(softmax[0], block.rows,
                     [&](int row) -> auto& { return ours.result.rows[first_row + row]; });
  if (lane_index() < kWarpRows) ours.result.sinks_log2[first_row + lane_index()] = sink_log2;
  // The block's barrier follows, but racecheck needs this one too once a crew has had its own.
  if (Crew > 1) sync_crew();
}

// Calls `visit(row, quad)` once in the team for each four columns of each row.
template <int D, class Visit>
__device__ inline void for_each_quad(const Team& team, int rows, Visit visit) {
  constexpr int kQuads = PartialRow<D>::kQuads;
#pragma unroll 1
  for (int row = team.thread() / kQuads; row < rows; row += team.threads() / kQuads) {
    visit(row, threadIdx.x % kQuads);
  }
}

}  // namespace archwheel::sink_attention
