// A warp's two products on an e4m3 cache, widened in registers, so any SM from 8.0 can read one.
//
// ldmatrix moves 16-bit elements, so a lane gets neighbouring bytes where the MMA expects them
// apart. For keys the queries come in the same order. For values the output's columns come out
// permuted, and finish_sums() puts them back.
#pragma once

#include "sink_attention/tile.cuh"

namespace archwheel::sink_attention {

// A row holds a key, then its value.
template <int Keys, int D>
struct KeyValueTile<Keys, D, true> {
  static constexpr int kFirstValueChunk = Tile<Keys, D>::kChunks / 2;

  Tile<Keys, D> both;
};

inline constexpr float kWidenedScale = 256;

// Bytes `Low` and `High` as a pair of T, each 1 / kWidenedScale of its value. The exponent's bits
// become T's lowest, so subnormals stay exact. NaN becomes 480.
template <class T, int Low, int High>
__device__ inline uint32_t widen_pair(uint32_t word) {
  const uint32_t extended = sign_extend_bytes<Low, High>(word);
  if constexpr (std::is_same_v<T, Float16>) {
    return extended << 7 & 0xbf80bf80;
  } else {
    constexpr uint32_t kTwoTo112 = 0x77807780;
    return as<uint32_t>(__hmul2(as<Pair<T>>(extended << 4 & 0x87f087f0), as<Pair<T>>(kTwoTo112)));
  }
}

// Of each 16 columns, lane t of a row's four holds the queries' 4t to 4t + 3.
template <class T, int Groups, int Keys, int D>
__device__ inline void multiply_keys(const uint32_t (&queries)[Groups][D / 16][4],
                                     KeyValueTile<Keys, D, true>& tile,
                                     float (&scores)[Groups][Keys / 8][4]) {
  const int lane = lane_index();
  clear_scores(scores);
#pragma unroll
  for (int depth = 0; depth < D / 16; depth += 2) {
#pragma unroll
    for (int pair = 0; pair < Keys / 16; ++pair) {
      uint32_t b[4];
      load_matrices(b, tile.both.address(16 * pair + lane % 16, depth + lane / 16));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t low = widen_pair<T, 0, 1>(b[i]), high = widen_pair<T, 2, 3>(b[i]);
#pragma unroll
        for (int group = 0; group < Groups; ++group) {
          mma<T>(scores[group][2 * pair + i % 2], queries[group][depth + i / 2], low, high);
        }
      }
    }
  }
}

// Of each 16 columns, the even ones go to one tile of the sums and the odd ones to the next.
template <int Groups, int Keys, int D>
__device__ inline void multiply_values(const uint32_t (&weights)[Groups][Keys / 16][4],
                                       KeyValueTile<Keys, D, true>& tile,
                                       Softmax<Float16, D, Keys> (&softmax)[Groups]) {
  const int lane = lane_index();
#pragma unroll
  for (int depth = 0; depth < Keys / 16; ++depth) {
#pragma unroll
    for (int chunk = 0; chunk < D / 16; chunk += 2) {
      uint32_t b[4];
      load_matrices_transposed(
          b, tile.both.address(16 * depth + lane % 16, tile.kFirstValueChunk + chunk + lane / 16));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto widen = [&](uint32_t word) {
          return i % 2 == 0 ? widen_pair<Float16, 0, 2>(word) : widen_pair<Float16, 1, 3>(word);
        };
        const uint32_t low = widen(b[i / 2 * 2]), high = widen(b[i / 2 * 2 + 1]);
#pragma unroll
        for (int group = 0; group < Groups; ++group) {
          mma<Float16>(softmax[group].sums[2 * chunk + i], weights[group][depth], low, high);
        }
      }
    }
  }
}

// What a cache's scales make of one KV head's scores and sums. A 16-bit cache has none.
template <bool Float8>
struct CacheScales {
  float scores_log2;
  float sums;

  __device__ CacheScales(const Params& p, int kv_head) : scores_log2(p.scale_log2), sums(1) {
    if constexpr (Float8) {
      const auto of = [&](const Cache& cache) {
        return kWidenedScale * (cache.scale ? cache.scale[kv_head * cache.scale_stride] : 1);
      };
      scores_log2 = max(p.scale_log2 * of(p.k), kLeastScale);
      sums = p.value_scale * of(p.v);
    }
  }

  template <int Tiles>
  __device__ void finish_sums(float (&tiles)[Tiles][4]) const {
    if constexpr (Float8) {
      const int t = lane_index() % 4;
#pragma unroll
      for (int first = 0; first < Tiles; first += 2) {
        float ordered[2][4];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float* pair = &tiles[first + i % 2][i & 2];
          const int owner = i / 4 * 2 + t / 2;
          const float lower = __shfl_sync(kAllLanes, pair[0], owner, 4);
          const float upper = __shfl_sync(kAllLanes, pair[1], owner, 4);
          ordered[i / 4][i % 4] = sums * (t % 2 == 0 ? lower : upper);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) tiles[first + i / 4][i % 4] = ordered[i / 4][i % 4];
      }
    }
  }
};

}  // namespace archwheel::sink_attention
