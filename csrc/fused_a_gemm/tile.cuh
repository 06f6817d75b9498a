// The arithmetic that the variants share; they differ in how a stage is filled.
//
// A block owns 16 weight rows, the A side of the MMA, with tokens in groups of 8 on the B side.
// K passes through a ring of stages. Each warp takes one 64-column chunk of a stage, and at the
// end the warps' sums are added in a fixed order.
#pragma once

#include "common/dtype.cuh"
#include "fused_a_gemm/params.h"

namespace archwheel::fused_a_gemm {

inline constexpr int kRows = 16;
inline constexpr int kWarps = 8;
inline constexpr int kChunkColumns = 64;
inline constexpr int kStepColumns = kWarps * kChunkColumns;
inline constexpr int kTokensPerGroup = 8;
inline constexpr int kUnitColumns = 8;
inline constexpr int kUnitsPerRow = kChunkColumns / kUnitColumns;

// Rows of 128 bytes, in the copy engine's swizzle, which also keeps ldmatrix free of conflicts.
template <int Rows>
struct alignas(1024) Chunk {
  uint4 units[Rows][kUnitsPerRow];

  __device__ uint32_t address(int row, int unit) const {
    return shared_address(&units[row][unit ^ row % kUnitsPerRow]);
  }
};

template <int Groups>
struct Stage {
  Chunk<kRows> weights[kWarps];
  Chunk<Groups * kTokensPerGroup> tokens[kWarps];
};

template <class T, int Groups>
class Tile {
 public:
  // Loads the bias now, so that the last step does not wait for memory.
  __device__ explicit Tile(const Params& p)
      : bias_(p.bias == nullptr ? T(0) : static_cast<const T*>(p.bias)[output_column()]) {}

  __device__ void accumulate(const Stage<Groups>& stage) {
#pragma unroll
    for (int unit = 0; unit < kUnitsPerRow; unit += 4) {
      uint32_t left[4], right[4];
      load_matrices(left, stage.weights[warp_].address(lane_ % 16, unit + lane_ / 16));
      load_matrices(right, stage.weights[warp_].address(lane_ % 16, unit + 2 + lane_ / 16));
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        uint32_t x[4];
        const int token = group * kTokensPerGroup + lane_ % 8;
        load_matrices(x, stage.tokens[warp_].address(token, unit + lane_ / 8));
        mma<T>(sums_[group], left, x[0], x[1]);
        mma<T>(sums_[group], right, x[2], x[3]);
      }
    }
  }

  // Each warp leaves its sums in its own chunk of `spare`, into which no copy is under way.
  __device__ void store(const Params& p, Stage<Groups>& spare) const {
    const auto sums_of = [&](int warp) { return reinterpret_cast<float*>(&spare.weights[warp]); };
    __syncwarp();
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int token = group * kTokensPerGroup + lane_ % 4 * 2 + i % 2;
        sums_of(warp_)[token * kRows + lane_ / 4 + i / 2 * 8] = sums_[group][i];
      }
    }
    sync_named_barrier(1, kWarps * kWarpSize);
    const int token = threadIdx.x / kRows;
    if (token >= p.m) return;
    float total = bias_;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += sums_of(warp)[threadIdx.x];
    static_cast<T*>(p.out)[token * p.out_stride + output_column()] = T(total);
  }

 private:
  __device__ static int output_column() { return blockIdx.x * kRows + threadIdx.x % kRows; }

  const T bias_;
  const int warp_ = threadIdx.x / kWarpSize;
  const int lane_ = lane_index();
  float sums_[Groups][4] = {};
};

inline bool one_block_per_sm(const Params& p, const Context& context) {
  return p.n / kRows <= context.device().multiprocessors;
}

// Blocks past the number of SMs would be a second wave, if no two such rings fit an SM. With two
// groups of tokens a smaller ring has only one stage, which is worse.
inline bool needs_smaller_ring(const Params& p, const Context& context, int ring_bytes) {
  return p.m <= kTokensPerGroup && !one_block_per_sm(p, context) &&
         context.device().blocks_per_sm(ring_bytes) < 2;
}

// Calls `run.operator()<T, Groups>()` with the tile that fits the call.
template <class Run>
void with_tile(const Params& p, Run run) {
  with_dtype(p.dtype, [&]<class T>() {
    p.m <= kTokensPerGroup ? run.template operator()<T, 1>() : run.template operator()<T, 2>();
  });
}

}  // namespace archwheel::fused_a_gemm
