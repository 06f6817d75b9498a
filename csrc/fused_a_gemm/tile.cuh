// The arithmetic that both variants share; they differ in how the weights arrive.
//
// A block owns 16 weight rows, the A side of the MMA, with tokens in groups of 8 on the B side.
// Its warps split K into 64-column chunks, and their sums are added in a fixed order. A dot product
// allows any order of K, so each lane multiplies 16 contiguous bytes of weight by the same columns
// of x and no fragment needs shuffling.
#pragma once

#include "common/ptx.cuh"
#include "fused_a_gemm/params.h"

namespace archwheel::fused_a_gemm {

inline constexpr int kRows = 16;
inline constexpr int kWarps = 8;
inline constexpr int kChunkColumns = 64;
inline constexpr int kStepColumns = kWarps * kChunkColumns;
inline constexpr int kTokensPerGroup = 8;
inline constexpr int kLaneColumns = 8;
inline constexpr int kHalfColumns = kChunkColumns / 2;

// Lane 4g + t holds, of row or token g, columns 8t to 8t + 7 of each half of a chunk.
__device__ inline int lane_row() { return threadIdx.x % kWarpSize / 4; }
__device__ inline int lane_column() {
  return threadIdx.x / kWarpSize * kChunkColumns + threadIdx.x % 4 * kLaneColumns;
}

struct WeightChunk {
  uint4 part[2][2];  // [half of the chunk][row g or g + 8]
};

template <class T, int Groups>
struct Tile {
  struct TokenChunk {
    uint4 part[2][Groups];
  };
  using WarpSums = float[kWarps][Groups * kTokensPerGroup][kRows];

  float sums[Groups][4] = {};

  // Straight from L2, where x stays because every block reads it. Zeros past the end.
  __device__ static TokenChunk load_tokens(const Params& p, int step) {
    TokenChunk chunk = {};
    const int column = step * kStepColumns + lane_column();
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      const int token = group * kTokensPerGroup + lane_row();
      if (token >= p.m || column >= p.k) continue;
      const T* source = static_cast<const T*>(p.x) + token * p.x_stride + column;
      chunk.part[0][group] = __ldcg(reinterpret_cast<const uint4*>(source));
      chunk.part[1][group] = __ldcg(reinterpret_cast<const uint4*>(source + kHalfColumns));
    }
    return chunk;
  }

  __device__ void accumulate(const WeightChunk& weights, const TokenChunk& tokens) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 top = weights.part[half][0];
      const uint4 bottom = weights.part[half][1];
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        const uint4 x = tokens.part[half][group];
        mma<T>(sums[group], {top.x, bottom.x, top.y, bottom.y}, x.x, x.y);
        mma<T>(sums[group], {top.z, bottom.z, top.w, bottom.w}, x.z, x.w);
      }
    }
  }

  // Calls `consume(step, tokens)` for each step, with x loaded `Ahead` steps before its use.
  template <int Ahead, class Consume>
  __device__ static void for_each_step(const Params& p, Consume consume) {
    TokenChunk ring[Ahead];
#pragma unroll
    for (int i = 0; i < Ahead; ++i) ring[i] = load_tokens(p, i);
    const int steps = ceil_div(p.k, kStepColumns);
    for (int first = 0; first < steps; first += Ahead) {
#pragma unroll
      for (int i = 0; i < Ahead; ++i) {
        if (first + i >= steps) break;
        consume(first + i, ring[i]);
        ring[i] = load_tokens(p, first + i + Ahead);
      }
    }
  }

  __device__ void store(const Params& p, WarpSums& warp_sums) const {
    auto& mine = warp_sums[threadIdx.x / kWarpSize];
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mine[group * kTokensPerGroup + threadIdx.x % 4 * 2 + i % 2][lane_row() + i / 2 * 8] =
            sums[group][i];
      }
    }
    sync_named_barrier(1, kWarps * kWarpSize);
    const int token = threadIdx.x / kRows;
    const int row = threadIdx.x % kRows;
    if (token >= p.m) return;
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total += warp_sums[warp][token][row];
    static_cast<T*>(p.out)[token * p.out_stride + blockIdx.x * kRows + row] = T(total);
  }
};

// Calls `run.operator()<T, Groups>()` with the tile that fits the call.
template <class Run>
void with_tile(const Params& p, Run run) {
  const auto with_groups = [&]<class T>() {
    p.m <= kTokensPerGroup ? run.template operator()<T, 1>() : run.template operator()<T, 2>();
  };
  p.dtype == Dtype::kBfloat16 ? with_groups.template operator()<Bfloat16>()
                              : with_groups.template operator()<Float16>();
}

}  // namespace archwheel::fused_a_gemm
