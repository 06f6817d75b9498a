// PTX instructions of SM 9.0 and later for the one thread that starts a block's bulk copies.
#pragma once

#include "common/tensor_map.cuh"

namespace archwheel {

// True in one lane of a converged warp. The compiler then knows that the lane runs alone.
__device__ inline bool elect_one_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// As the plain copy_bulk, with an L2 policy such as read_once_policy().
__device__ inline void copy_bulk(uint32_t target, const void* source, uint32_t bytes,
                                 Mbarrier& barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
}

// Orders the ordinary global-memory writes that this thread has seen before its later bulk copies.
__device__ inline void fence_async_proxy_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace archwheel
