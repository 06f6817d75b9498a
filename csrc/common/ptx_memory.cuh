// Global-memory instructions of SM 8.0 and later that C++ cannot express.
#pragma once

#include "common/ptx.cuh"

namespace archwheel {

// An `if` becomes a branch round the address arithmetic too, which serialises a run of stores.
__device__ inline void store_if(bool condition, void* address, uint4 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          int{condition}),
      "l"(address), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}

}  // namespace archwheel
