// Tensor copies, for SM 9.0 and later.
#pragma once

#include "common/ptx_memory.cuh"
#include "common/ptx_sm90.cuh"
#include "common/tensor_map.h"

namespace archwheel {

// `map` is a __grid_constant__ kernel parameter.
__device__ inline void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies the map's box at these coordinates, innermost first. What lies outside the tensor arrives
// as zeros, and the whole box counts toward `barrier`.
template <int Rank>
__device__ inline void copy_box(uint32_t target, const TensorMap& map, const int (&at)[Rank],
                                Mbarrier& barrier) {
  static_assert(Rank >= 2 && Rank <= 4);
  if constexpr (Rank == 2) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1])
        : "memory");
  } else if constexpr (Rank == 3) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2])
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
        : "memory");
  }
}

__device__ inline void copy_box(uint32_t target, const TensorMap& map, const int (&at)[3],
                                Mbarrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(target),
      "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "l"(policy)
      : "memory");
}

}  // namespace archwheel
