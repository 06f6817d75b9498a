// Takes the place of csrc/common/ptx_sm120f.cuh, by coming first on the include path.
#pragma once

#include "instruction.h"

namespace sm120_model {

static __device__ Fault planted = Fault::kNone;

// Out of line, since a kernel has dozens of these.
static __device__ __noinline__ Sums warp_product(Operands own) {
  constexpr unsigned kAll = ~0u;
  Operands warp[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) warp[lane].a[i] = __shfl_sync(kAll, own.a[i], lane);
    for (int i = 0; i < 2; ++i) warp[lane].b[i] = __shfl_sync(kAll, own.b[i], lane);
    warp[lane].a_scale = __shfl_sync(kAll, own.a_scale, lane);
    warp[lane].b_scale = __shfl_sync(kAll, own.b_scale, lane);
  }
  return product(warp, threadIdx.x % kLanes, {planted});
}

// False if there is no such fault.
extern "C" bool plant_fault(Fault fault) {
  return fault < Fault::kEnd && cudaMemcpyToSymbol(planted, &fault, sizeof fault) == cudaSuccess;
}

}  // namespace sm120_model

namespace archwheel {

__device__ inline void mma_block_scaled(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                        uint32_t b1, uint32_t a_scale, uint32_t b_scale) {
  const auto product =
      sm120_model::warp_product({{a[0], a[1], a[2], a[3]}, {b0, b1}, a_scale, b_scale});
  for (int i = 0; i < 4; ++i) sum[i] += product.values[i];
}

}  // namespace archwheel
