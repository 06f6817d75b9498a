// A block owns 128 rows of one sequence and KV head, and each warp keeps its rows' queries and sums
// in registers. All warps copy the next 64 keys while they multiply the current ones.
//
// Order: each thread waits for its own copies. One block barrier then shows that stage to all, and
// puts the reads of the other stage before the copies that replace it.
#include "common/launch.cuh"
#include "sink_attention/prefill_grid.cuh"
#include "sink_attention/routing.cuh"
#include "sink_attention/warp_mma.cuh"

namespace archwheel::sink_attention::sm80 {

constexpr int kBlockRows = 128;
constexpr int kTileKeys = 64;
constexpr int kMergeThreads = 256;

template <int D>
struct PrefillShape {
  static constexpr int kGroups = D == 64 ? 2 : 1;  // of 16 rows, per warp: what registers allow
  static constexpr int kWarps = kBlockRows / (kGroups * kWarpRows);
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kWarpKeys = kTileKeys / kWarps;
};

template <int D, bool Float8>
struct PrefillShared {
  Tile<kBlockRows, D> rows;  // the queries, then the output
  KeyValueTile<kTileKeys, D, Float8> stages[2];
};

template <class T, int D, int Rows>
__device__ void copy_queries(const Params& p, const RowBlock& block, int first_row,
                             Tile<kBlockRows, D>& target) {
  constexpr int kChunks = D / kChunkElements;
  const int chunk = lane_index() % kChunks;
#pragma unroll
  for (int step = 0; step < Rows; step += kWarpSize / kChunks) {
    const int row = first_row + step + lane_index() / kChunks;
    const T* source = block.address<T>(p, p.q, min(row, block.rows - 1));
    copy_async(target.address(row, chunk), source + chunk * kChunkElements, row < block.rows);
  }
  commit_copies();
}

// A group's queries as the A operand of one step.
template <bool Float8, int D>
__device__ inline void load_query_step(uint32_t (&step)[4], Tile<kBlockRows, D>& rows,
                                       int first_row, int depth) {
  if constexpr (Float8) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = query_pair<Float8>(depth, i / 2);
      step[i] = reinterpret_cast<uint32_t*>(
          rows.chunk(first_row + fragment_row(i % 2), pair / 4))[pair % 4];
    }
  } else {
    load_matrices(step, rows.address(first_row + lane_index() % 16, 2 * depth + lane_index() / 16));
  }
}

template <class T, int D, bool Float8>
__device__ void prefill_block(const Params& p, const PrefillGrid& grid, const PrefillWork& work,
                              PrefillShared<D, Float8>& shared) {
  using Shape = PrefillShape<D>;
  constexpr int kGroups = Shape::kGroups;
  const RowBlock& block = work.block;
  const int warp = warp_index();
  const int first_row = warp * kGroups * kWarpRows;
  const KeyRange range = block.keys(p).part<kTileKeys>(work.split, work.splits);
  const int begin = range.begin;
  const int end = range.end;
  Softmax<WeightType<T, Float8>, D, kTileKeys> softmax[kGroups];
#pragma unroll
  for (auto& group : softmax) group.reset();

  if (begin < end) {
    const KeyCopier<D, Shape::kWarpKeys, Float8, /*ReadOnce=*/false> copier(p, block, end);
    const CacheScales<Float8> scales(p, block.kv_head);
    const int first_copied = warp * Shape::kWarpKeys;
    int page = copier.look_up(begin + first_copied);
    const auto fetch = [&](int key, int stage) {
      copier.copy(key + first_copied, page, shared.stages[stage], first_copied);
      commit_copies();
      page = copier.look_up(key + kTileKeys + first_copied);
    };
    copy_queries<T, D, kGroups * kWarpRows>(p, block, first_row, shared.rows);
    fetch(begin, 0);
    wait_for_copies<1>();
    __syncwarp();
    uint32_t queries[kGroups][D / 16][4];
#pragma unroll
    for (int i = 0; i < kGroups * D / 16; ++i) {
      const int group = i / (D / 16);
      const int depth = i % (D / 16);
      load_query_step<Float8>(queries[group][depth], shared.rows, first_row + group * kWarpRows,
                              depth);
    }

#pragma unroll 1
    for (int key = begin, stage = 0; key < end; key += kTileKeys, stage ^= 1) {
      wait_for_copies<0>();
      __syncthreads();
      if (key + kTileKeys < end) fetch(key + kTileKeys, stage ^ 1);
      if (first_row >= block.rows) continue;
      float scores[kGroups][kTileKeys / 8][4];
      multiply_keys<T>(queries, shared.stages[stage], scores);
      if (block.needs_mask(p, key, kTileKeys)) {
#pragma unroll
        for (int i = 0; i < 2 * kGroups; ++i) {
          const int row = first_row + i / 2 * kWarpRows + fragment_row(i % 2);
          mask_row(scores[i / 2], i % 2, block.position(p, row) - key, p.window);
        }
      }
      uint32_t weights[kGroups][kTileKeys / 16][4];
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        if (key == begin) {
          softmax[group].weigh_first(scores[group], scales.scores_log2, weights[group]);
        } else {
          softmax[group].weigh(scores[group], scales.scores_log2, weights[group]);
        }
      }
      multiply_values(weights, shared.stages[stage], softmax);
    }
#pragma unroll
    for (auto& group : softmax) scales.finish_sums(group.sums);
  }

  __syncwarp();
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int row = first_row + group * kWarpRows;
    if (work.splits > 1) {
      store_partial_rows(softmax[group], block.rows - row, [&](int i) -> auto& {
        return grid.partial<D>(p, block, work.split, row + i);
      });
      continue;
    }
    const float sinks_log2[] = {load_sink_log2(p, block.head(p, row + fragment_row(0))),
                                load_sink_log2(p, block.head(p, row + fragment_row(1)))};
    store_rows<T>(p, block, row, softmax[group], sinks_log2, shared.rows);
  }
}

template <class T, int D, bool Float8>
__global__ __launch_bounds__(PrefillShape<D>::kThreads,
                             1) void prefill_kernel(const __grid_constant__ Params p,
                                                    const PrefillGrid grid) {
  extern __shared__ uint4 memory[];
  wait_for_previous_kernel();
  allow_next_kernel();  // only now: see DecodeGrid::wait_for_inputs()
  const Padding padding(p);
  const int piece = grid.kv_heads.divide(blockIdx.x);
  const PrefillWork work = grid.find(p, piece, blockIdx.x - piece * p.kv_heads);
  padding.clear<D>(p);
  if (work.block.rows > 0)
    prefill_block<T>(p, grid, work, *reinterpret_cast<PrefillShared<D, Float8>*>(memory));
}

template <class T, int D>
__global__ __launch_bounds__(kMergeThreads) void merge_prefill_kernel(
    const __grid_constant__ Params p, const PrefillGrid grid, const RowPlaces places) {
  const int place = grid.kv_heads.divide(blockIdx.x);
  const int row = threadIdx.x / PartialRow<D>::kQuads;
  const int quad = threadIdx.x % PartialRow<D>::kQuads;
  allow_next_kernel();
  // The prefill has waited for the inputs (see DecodeGrid::wait_for_inputs), so only its partial
  // rows are still to come.
  __threadfence();
  const RowBlock block = places.find(p, place, blockIdx.x - place * p.kv_heads);
  const int splits = grid.splits_of(p, block.sequence);
  const bool merges = row < block.rows && splits > 1;
  const float sink_log2 = merges ? load_sink_log2(p, block.head(p, row)) : 0;
  wait_for_previous_kernel();
  if (!merges) return;
  Partial::merge_range(0, splits, 1, [&](int split) {
    return Partial::load(grid.partial<D>(p, block, split, row), quad);
  }).finish(sink_log2, block.address<T>(p, p.out, row), quad);
}

void merge_prefill(const Params& p, const PrefillGrid& grid, Context& context) {
  if (grid.max_splits.value == 1) return;
  with_head_type(p, [&]<class T, int D>() {
    const RowPlaces places = {grid.places.decode_tokens,
                              Divisor(kMergeThreads / PartialRow<D>::kQuads)};
    const unsigned blocks = places.count(p) * p.kv_heads;
    launch<merge_prefill_kernel<T, D>, 0>(context, {.grid = blocks, .block = kMergeThreads}, p,
                                          grid, places);
  });
}

PrefillGrid prefill(const Params& p, int decode_tokens, Context& context) {
  return with_cache_type(p, [&]<class T, int D, bool Float8>() {
    constexpr int kThreadsPerSm = 256;  // what the registers allow
    const int slots = context.device().multiprocessors * kThreadsPerSm / PrefillShape<D>::kThreads;
    const PrefillGrid grid(p, {decode_tokens, Divisor(kBlockRows)}, slots, context);
    launch<prefill_kernel<T, D, Float8>, sizeof(PrefillShared<D, Float8>)>(
        context,
        {.grid = static_cast<unsigned>(grid.pieces * p.kv_heads),
         .block = PrefillShape<D>::kThreads},
        p, grid);
    return grid;
  });
}

}  // namespace archwheel::sink_attention::sm80
