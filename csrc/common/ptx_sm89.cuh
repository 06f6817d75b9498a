// PTX instructions of SM 8.9 and later: 8-bit floats.
#pragma once

#include "common/ptx.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
#error "these instructions need SM 8.9; check min_sm in the kernel table"
#endif

namespace archwheel {

// Rounds two floats to e4m3, the first in the low byte.
__device__ inline uint16_t pack_e4m3(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

// product (16x8, float32) = a (16x32) * b (32x8), both e4m3.
__device__ inline void mma_e4m3(float (&product)[4], const uint32_t (&a)[4], uint32_t b0,
                                uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
      : "=f"(product[0]), "=f"(product[1]), "=f"(product[2]), "=f"(product[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "f"(0.0f));
}

}  // namespace archwheel
