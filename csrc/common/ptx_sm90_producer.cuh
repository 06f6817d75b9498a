// PTX instructions of SM 9.0 and later for the one thread that starts a block's bulk copies.
#pragma once

#include "common/ptx_sm90.cuh"

namespace archwheel {

// True in one lane of a converged warp. The compiler then knows that the lane runs alone.
__device__ inline bool elect_one_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Orders the ordinary global-memory writes that this thread has seen before its later bulk copies.
__device__ inline void fence_async_proxy_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace archwheel
