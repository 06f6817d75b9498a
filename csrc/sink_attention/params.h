#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "common/context.h"

namespace archwheel::sink_attention {

// Bounds keys, rows and windows, so that the sum or difference of two of them fits an int.
inline constexpr int kMaxCount = 1 << 29;

// Masked scores are -inf, which a scale of exactly zero would turn into NaN.
inline constexpr float kLeastScale = 1e-30f;

// Divides non-negative ints by a run-time constant with one multiplication.
struct Divisor {
  int value;
  uint32_t shift;
  uint32_t multiplier;

  explicit Divisor(int divisor)
      : value(divisor),
        shift(std::bit_width(static_cast<uint32_t>(divisor - 1))),
        multiplier((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1) {}

  __host__ __device__ int divide(int dividend) const {
    const uint32_t bits = dividend;
    return (static_cast<uint32_t>(uint64_t{bits} * multiplier >> 32) + bits) >> shift;
  }
};

// All strides are in elements.
struct Heads {  // [tokens, query heads, head_dim]
  void* data;
  int64_t token_stride;
  int64_t head_stride;
};

struct Cache {  // [pages, page_size, kv_heads, head_dim]
  const void* data;
  int64_t page_stride;
  int64_t token_stride;
  int64_t head_stride;
  const float* scale;  // [kv_heads] of an 8-bit cache, or null
  int64_t scale_stride;
};

struct Params {
  Heads q;
  Heads out;
  Cache k;
  Cache v;
  const void* sinks;
  const int* cu_seqlens_q;
  const int* seqlens_k;
  const int* block_table;  // null: page b holds sequence b
  int64_t table_stride;
  int tokens;
  int batch;
  int kv_heads;
  int head_dim;
  int pages;
  int capacity;  // the most keys that a sequence can address
  int max_seqlen_q;
  int max_seqlen_k;
  int window;     // kMaxCount for none
  Divisor group;  // query heads per KV head
  Divisor page_size;
  float scale_log2;   // positive; turns q . k into a power of two
  float value_scale;  // of an 8-bit cache, beside v.scale
  bool float8;        // whether the cache is e4m3
  Dtype dtype;
  Dtype sinks_dtype;

  // The most keys that any query sees, by the caller's bound.
  int max_visible_keys() const { return std::min(max_seqlen_k, window); }
};

}  // namespace archwheel::sink_attention
