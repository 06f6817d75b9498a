#pragma once

#include <cstdint>

#include "common/context.h"

namespace archwheel::fused_a_gemm {

inline constexpr int kMaxTokens = 16;
inline constexpr int kSizeMultiple = 64;

// out [m, n] = x [m, k] @ weight [n, k].T + bias. Strides are of rows, in elements.
struct Params {
  const void* x;
  const void* weight;
  const void* bias;  // [n], or null
  void* out;
  int64_t x_stride;
  int64_t weight_stride;
  int64_t out_stride;
  int m;
  int n;
  int k;
  Dtype dtype;
};

// A variant hands the calls that do not suit it to the next one.
namespace sm80 {
void run(const Params&, Context&);
}
namespace sm90 {
void run(const Params&, Context&);
}

}  // namespace archwheel::fused_a_gemm
