// The batch as kernels see it. Every value read from the caller's metadata is clamped here, so
// wrong metadata gives wrong numbers but never an access outside a tensor.
//
// A row is one query head of one token. The rows of a sequence that share a KV head are numbered
// token by token, so that a tile of them reads each key once.
#pragma once

#include <numbers>

#include "common/dtype.cuh"
#include "sink_attention/params.h"

namespace archwheel::sink_attention {

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

__device__ inline int first_token_of(const Params& p, int sequence) {
  return clamp(p.cu_seqlens_q[sequence], 0, p.tokens);
}

struct Sequence {
  int index;
  int first_token;
  int tokens;
  int keys;

  __device__ static Sequence load(const Params& p, int index) {
    const int first_token = first_token_of(p, index);
    return {index, first_token, max(first_token_of(p, index + 1) - first_token, 0),
            clamp(p.seqlens_k[index], 0, p.capacity)};
  }

  // For a whole warp. Fetches the start of the table's row beside the lengths, not after them.
  __device__ static void prefetch(const Params& p, int index) {
    constexpr int kEntriesPerLine = 32;
    if (index >= p.batch) return;
    prefetch_l2(lane_index() == 0 ? p.cu_seqlens_q + index : p.seqlens_k + index);
    const int entry = lane_index() * kEntriesPerLine;
    if (p.block_table != nullptr && int64_t{entry} * p.page_size.value < p.max_seqlen_k) {
      prefetch_l2(p.block_table + index * p.table_stride + entry);
    }
  }
};

struct KeyRange {
  int begin;
  int end;

  // Part `index` of `count` nearly equal parts, which start whole tiles apart. It may be empty.
  template <int TileKeys>
  __device__ KeyRange part(int index, int count) const {
    if (count == 1) return *this;
    const int length = ceil_div<unsigned>(end - begin, count * TileKeys) * TileKeys;
    const int first = begin + index * length;
    return {first, clamp(end, first, first + length)};
  }
};

// Consecutive rows of one sequence and KV head.
struct RowBlock {
  Sequence sequence;
  int kv_head;
  int first_row;
  int rows;  // none if not positive

  __device__ static RowBlock of(const Params& p, const Sequence& sequence, int kv_head,
                                int first_row, int max_rows) {
    return {sequence, kv_head, first_row,
            min(sequence.tokens * p.group.value - first_row, max_rows)};
  }

  // The last key that a row sees; negative if it sees none.
  __device__ int position(const Params& p, int row) const {
    return sequence.keys - sequence.tokens + p.group.divide(first_row + row);
  }

  // The keys that some row sees.
  __device__ KeyRange keys(const Params& p) const {
    return {max(position(p, 0) + 1 - p.window, 0), max(position(p, rows - 1) + 1, 0)};
  }

  // Whether some row must not see some of these keys.
  __device__ bool needs_mask(const Params& p, int first_key, int keys) const {
    return first_key + keys - 1 > position(p, 0) || first_key <= position(p, rows - 1) - p.window;
  }

  __device__ int token(const Params& p, int row) const {
    return sequence.first_token + p.group.divide(first_row + row);
  }

  __device__ int head(const Params& p, int row) const {
    return (kv_head - p.group.divide(first_row + row)) * p.group.value + first_row + row;
  }

  template <class T>
  __device__ T* address(const Params& p, const Heads& tensor, int row) const {
    // Arranged so that the first term is shared by all rows.
    T* first = static_cast<T*>(tensor.data) + sequence.first_token * tensor.token_stride +
               kv_head * p.group.value * tensor.head_stride;
    const int64_t next_token = tensor.token_stride - p.group.value * tensor.head_stride;
    const unsigned index = first_row + row;
    return first + (index * tensor.head_stride + unsigned(p.group.divide(index)) * next_token);
  }
};

__device__ inline const int* table_entry(const Params& p, int sequence, int key) {
  return p.block_table + sequence * p.table_stride + p.page_size.divide(key);
}

// The table's entry for a key below the sequence's length. It is clamped only where it is used,
// by checked_page(), so that the load can stay in flight.
__device__ inline int load_page(const Params& p, int sequence, int key) {
  return p.block_table == nullptr ? sequence : *table_entry(p, sequence, key);
}

__device__ inline int checked_page(const Params& p, int page) {
  return min(static_cast<unsigned>(page), static_cast<unsigned>(p.pages - 1));
}

__device__ inline int slot_in_page(const Params& p, int key) {
  return key - p.page_size.divide(key) * p.page_size.value;
}

__device__ inline float load_sink_log2(const Params& p, int head) {
  const float sink = p.sinks_dtype == Dtype::kFloat32 ? static_cast<const float*>(p.sinks)[head]
                     : p.sinks_dtype == Dtype::kFloat16
                         ? __half2float(static_cast<const Float16*>(p.sinks)[head])
                         : __bfloat162float(static_cast<const Bfloat16*>(p.sinks)[head]);
  return sink * std::numbers::log2e_v<float>;
}

// Tokens outside every sequence, such as a CUDA graph's padding. Their output is zero.
struct Padding {
  int real_begin;
  int real_end;

  __device__ explicit Padding(const Params& p)
      : real_begin(p.cu_seqlens_q[0]), real_end(p.cu_seqlens_q[p.batch]) {}

  // Shared among `warps` warps, of which this is number `warp`.
  template <int D>
  __device__ void clear(const Params& p, int64_t warp, int64_t warps) const {
    constexpr int kLanesPerRow = D * sizeof(uint16_t) / sizeof(uint4);
    const int begin = clamp(real_begin, 0, p.tokens);
    const int real = max(clamp(real_end, 0, p.tokens) - begin, 0);
#pragma unroll 1
    for (int64_t i = warp; i < p.tokens - real; i += warps) {
      auto* token =
          static_cast<uint16_t*>(p.out.data) + (i < begin ? i : i + real) * p.out.token_stride;
#pragma unroll 1
      for (int head = lane_index() / kLanesPerRow; head < p.kv_heads * p.group.value;
           head += kWarpSize / kLanesPerRow) {
        reinterpret_cast<uint4*>(token +
                                 head * p.out.head_stride)[lane_index() % kLanesPerRow] = {};
      }
    }
  }

  // Shared among all the warps of a one-dimensional grid.
  template <int D>
  __device__ void clear(const Params& p) const {
    const int64_t warps = blockDim.x / kWarpSize;
    clear<D>(p, blockIdx.x * warps + threadIdx.x / kWarpSize, gridDim.x * warps);
  }
};

// Calls `run.operator()<T, D>()` with the call's element type and head dimension.
template <class Run>
auto with_head_type(const Params& p, Run run) {
  return with_dtype(p.dtype, [&]<class T>() {
    return p.head_dim == 64 ? run.template operator()<T, 64>() : run.template operator()<T, 128>();
  });
}

// Calls `run.operator()<T, D, Float8>()`, with the kind of cache too.
template <class Run>
auto with_cache_type(const Params& p, Run run) {
  return with_head_type(p, [&]<class T, int D>() {
    return p.float8 ? run.template operator()<T, D, true>()
                    : run.template operator()<T, D, false>();
  });
}

}  // namespace archwheel::sink_attention
