// PTX instructions of the SM 12.x family.
#pragma once

#include "common/ptx.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH_FAMILY_SPECIFIC__ / 100 != 12
#error "these instructions need sm_120f; check the suffix in the kernel table"
#endif

namespace archwheel {

// sum (16x8, float32) += a (16x32, e2m1 in bits 2 to 5 of each byte) * b (32x8, e4m3), with each
// row of a and each column of b times 2^(its scale - 127). A scale is the low byte of its register:
// lanes 4g and 4g + 1 give those of rows g and g + 8, and lane 4g that of column g.
__device__ inline void mma_block_scaled(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                        uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  asm("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X"
      ".f32.e2m1.e4m3.f32.ue8m0 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, "
      "%10, {0, 0}, %11, {0, 0};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scale), "r"(b_scale));
}

}  // namespace archwheel
