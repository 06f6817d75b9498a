// A warp's share of attention with cp.async and mma.sync.
#pragma once

#include "sink_attention/float8.cuh"

namespace archwheel::sink_attention {

// An 8-bit value widens to float16 in the fewest instructions, whatever the queries' type.
template <class T, bool Float8>
using WeightType = std::conditional_t<Float8, Float16, T>;

// Which pair of a row's columns the lane holds in register 2 * `upper` of step `depth`.
template <bool Float8>
__device__ inline int query_pair(int depth, int upper) {
  return 8 * depth + (Float8 ? lane_index() % 4 * 2 + upper : lane_index() % 4 + 4 * upper);
}

// Copies `Keys` keys and their values at a time. Each of lanes 0 to 15 finds one row of K, each of
// the others one row of V, and they pass the addresses round: any page size costs one division.
template <int D, int Keys, bool Float8, bool ReadOnce>
class KeyCopier {
  using T = std::conditional_t<Float8, uint8_t, uint16_t>;

 public:
  // Keys from `end` on are not read, and arrive as zeros. `end` must be positive.
  __device__ KeyCopier(const Params& p, const RowBlock& block, int end)
      : p_(p), sequence_(block.sequence.index), end_(end) {
    const bool values = lane_index() >= kFirstValueLane;
    head_ = static_cast<const T*>(values ? p.v.data : p.k.data) +
            block.kv_head * (values ? p.v.head_stride : p.k.head_stride);
    page_stride_ = values ? p.v.page_stride : p.k.page_stride;
    token_stride_ = values ? p.v.token_stride : p.k.token_stride;
  }

  // Call well ahead of copy(), to hide the load.
  __device__ int look_up(int first_key) const {
    return load_page(p_, sequence_, lane_key(first_key));
  }

  // The same through shared memory, as part of the current group of copies. An ordinary load would
  // queue behind those copies, and waiting for it would drain them all.
  __device__ void start_look_up(int first_key, int (&pages)[Keys]) const {
    if (p_.block_table != nullptr && lane_index() < Keys) {
      copy_word_async(shared_address(&pages[lane_index()]),
                      table_entry(p_, sequence_, lane_key(first_key)));
    }
  }

  __device__ int finish_look_up(const int (&pages)[Keys]) const {
    return p_.block_table == nullptr ? sequence_ : pages[lane_index() % Keys];
  }

  template <int TileKeys>
  __device__ void copy(int first_key, int page, KeyValueTile<TileKeys, D, Float8>& target,
                       int first_row) const {
    constexpr int kChunks = D / kChunkElements;
    constexpr auto copy_chunk = !ReadOnce           ? copy_async
                                : Float8 && D == 64 ? copy_half_line_once
                                                    : copy_async_once;
    const auto source =
        reinterpret_cast<uintptr_t>(head_ + checked_page(p_, page) * page_stride_ +
                                    slot_in_page(p_, lane_key(first_key)) * token_stride_);
    const int chunk = lane_index() % kChunks;
    const auto source_of = [&](int lane) {
      return reinterpret_cast<const uint4*>(__shfl_sync(kAllLanes, source, lane));
    };
#pragma unroll
    for (int step = 0; step < Keys; step += kWarpSize / kChunks) {
      const int row = step + lane_index() / kChunks;
      const bool valid = first_key + row < end_;
      if constexpr (Float8) {
        constexpr int kHalf = kChunks / 2;
        copy_chunk(target.both.address(first_row + row, chunk),
                   source_of(chunk / kHalf * kFirstValueLane + row) + chunk % kHalf, valid);
      } else {
        copy_chunk(target.k.address(first_row + row, chunk), source_of(row) + chunk, valid);
        copy_chunk(target.v.address(first_row + row, chunk),
                   source_of(kFirstValueLane + row) + chunk, valid);
      }
    }
  }

 private:
  static constexpr int kFirstValueLane = kWarpSize / 2;
  static_assert(Keys <= kFirstValueLane);

  __device__ int lane_key(int first_key) const {
    return min(first_key + lane_index() % Keys, end_ - 1);
  }

  const Params& p_;
  int sequence_;
  int end_;
  const T* head_;
  int64_t page_stride_;
  int64_t token_stride_;
};

// scores = queries @ keys.T, for `Groups` groups of 16 rows that share each fragment of K.
template <class T, int Groups, int Keys, int D>
__device__ inline void multiply_keys(const uint32_t (&queries)[Groups][D / 16][4],
                                     KeyValueTile<Keys, D>& tile,
                                     float (&scores)[Groups][Keys / 8][4]) {
  const int lane = lane_index();
  clear_scores(scores);
#pragma unroll
  for (int depth = 0; depth < D / 16; ++depth) {
#pragma unroll
    for (int pair = 0; pair < Keys / 16; ++pair) {
      uint32_t b[4];
      load_matrices(b,
                    tile.k.address(16 * pair + lane / 16 * 8 + lane % 8, 2 * depth + lane / 8 % 2));
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        mma<T>(scores[group][2 * pair], queries[group][depth], b[0], b[1]);
        mma<T>(scores[group][2 * pair + 1], queries[group][depth], b[2], b[3]);
      }
    }
  }
}

// sums += weights @ values.
template <class T, int Groups, int Keys, int D>
__device__ inline void multiply_values(const uint32_t (&weights)[Groups][Keys / 16][4],
                                       KeyValueTile<Keys, D>& tile,
                                       Softmax<T, D, Keys> (&softmax)[Groups]) {
  const int lane = lane_index();
#pragma unroll
  for (int depth = 0; depth < Keys / 16; ++depth) {
#pragma unroll
    for (int pair = 0; pair < D / 16; ++pair) {
      uint32_t b[4];
      load_matrices_transposed(b, tile.v.address(16 * depth + lane % 16, 2 * pair + lane / 16));
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        mma<T>(softmax[group].sums[2 * pair], weights[group][depth], b[0], b[1]);
        mma<T>(softmax[group].sums[2 * pair + 1], weights[group][depth], b[2], b[3]);
      }
    }
  }
}

}  // namespace archwheel::sink_attention
