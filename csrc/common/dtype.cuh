// From a Dtype, known at run time, to C++ types and values.
#pragma once

#include "common/context.h"
#include "common/ptx.cuh"

namespace archwheel {

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, Bfloat16>, __nv_bfloat162, __half2>;

template <class To, class From>
__device__ inline To as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return reinterpret_cast<const To&>(value);
}

// Calls `run.operator()<T>()` with the type of a 16-bit `dtype`.
template <class Run>
auto with_dtype(Dtype dtype, Run run) {
  return dtype == Dtype::kBfloat16 ? run.template operator()<Bfloat16>()
                                   : run.template operator()<Float16>();
}

// Reading a float takes two steps, so that other work can run while the load is in flight.
__device__ inline uint32_t load_float_bits(const void* array, int64_t index, Dtype dtype) {
  return dtype == Dtype::kFloat32 ? __ldcg(static_cast<const uint32_t*>(array) + index)
                                  : __ldcg(static_cast<const uint16_t*>(array) + index);
}

__device__ inline float float_from_bits(uint32_t bits, Dtype dtype) {
  const float wide = __uint_as_float(dtype == Dtype::kFloat32 ? bits : bits << 16);
  return dtype == Dtype::kFloat16 ? __half2float(__ushort_as_half(bits)) : wide;
}

}  // namespace archwheel
