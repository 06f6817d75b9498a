// 16-bit arithmetic for mma_gemm.cuh, and the choice between the two paths.
#include <stdexcept>

#include "mxfp4_moe/direct.h"
#include "mxfp4_moe/mma_gemm.cuh"
#include "mxfp4_moe/variants.h"

namespace archwheel::mxfp4_moe::sm80 {

using namespace mma_gemm;

template <class T>
struct Math {
  static constexpr int kUnitInputBytes = kUnitBytes;

  template <int Units>
  __device__ __forceinline__ static void multiply_block(WarpSums& sums,
                                                        const Stage<Units, kUnitBytes>& stage,
                                                        int warp, int block) {
    Fragments weights[kWarpStrips];
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      decode<T>(PackedTile::from_shared(stage.weights[warp * kWarpStrips + i] + block * kTileBytes),
                weights[i]);
    }
    const int slot = lane_index() % kGroupTokens;
    const uint32_t address = shared_address(stage.tokens) + slot * kPanelRowBytes +
                             input_vector_offset(slot, block * 4 + lane_index() / kGroupTokens);
#pragma unroll
    for (int group = 0; group < Units * kUnitGroups; ++group) {
      uint32_t tokens[4];
      load_matrices(tokens, address + group * kGroupTokens * kPanelRowBytes);
#pragma unroll
      for (int i = 0; i < kWarpStrips; ++i) multiply_group<T>(sums[i], group, weights[i], tokens);
    }
  }

  __device__ __forceinline__ static void store(const Params& p, const Work& work, const Task& task,
                                               int strip, const StripTerms (&terms)[kWarpStrips],
                                               const WarpSums& sums) {
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      if (strip + i >= task.weights(p).strips) continue;
      store_strip<T>(p, work, task, strip + i, terms[i], sums[i]);
    }
  }
};

void run(const Params& p, Context& context) {
  if (p.mxfp8) throw std::invalid_argument("variant 'sm80' has no 8-bit kernel; pass mxfp8=False");
  if (direct::suits(p)) return direct::run(p, context);
  const Work work = sort(p, kBatchUnits, context);
  with_dtype(p.dtype, [&]<class T>() { launch_gemm<Math<T>>(p, work, context); });
  combine(p, work, context);
}

}  // namespace archwheel::mxfp4_moe::sm80
