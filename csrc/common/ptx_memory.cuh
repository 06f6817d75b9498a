// Global-memory instructions of SM 8.0 and later that C++ cannot express.
#pragma once

#include "common/ptx.cuh"

namespace archwheel {

// For data that is read once: L2 gives its lines up first.
__device__ inline uint64_t read_once_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// copy_async() under read_once_policy().
__device__ inline void copy_async_once(uint32_t target, const void* source, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
               "l"(source), "r"(valid ? 16 : 0), "l"(read_once_policy())
               : "memory");
}

__device__ inline void copy_word_async(uint32_t target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

// An `if` becomes a branch round the address arithmetic too, which serialises a run of stores.
__device__ inline void store_if(bool condition, void* address, uint4 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          int{condition}),
      "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}

}  // namespace archwheel
