// Online softmax on accumulator fragments, which mma.sync and wgmma lay out alike: of 16 rows, lane
// 4g + t holds rows g and g + 8, and of each 8 columns, 2t and 2t + 1. Exponents are powers of two.
#pragma once

#include "sink_attention/batch.cuh"

namespace archwheel::sink_attention {

// Finite, so that a row which has seen no key yet never computes inf - inf.
inline constexpr float kNoPeak = -1e38f;

__device__ inline int fragment_row(int half) { return lane_index() / 4 + 8 * half; }

// What turns a sum of values, weighted relative to 2^peak, into the output.
__device__ inline float output_factor(float peak, float weight, float sink_log2) {
  // A row that saw no key has sums of zero, which must not meet an infinite factor.
  return fast_reciprocal(weight + fast_exp2(sink_log2 - peak) + (weight == 0));
}

// Hides the keys after `last`, counted from the tile's first key, and those before the window.
// A select, not an addition, so that it also hides NaN.
template <int Tiles>
__device__ inline void mask_row(float (&scores)[Tiles][4], int half, int last, int window) {
  static_assert(2 * Tiles <= 32, "one bit for each of the lane's scores");
  const auto bits_through = [](int key) {
    const int columns = max(key + 1 - lane_index() % 4 * 2, 0);
    return __funnelshift_lc(~0u, 0, columns / 8 * 2 + min(columns % 8, 2));
  };
  const uint32_t visible = bits_through(last) & ~bits_through(last - window);
#pragma unroll
  for (int i = 0; i < 2 * Tiles; ++i) {
    float& score = scores[i / 2][2 * half + i % 2];
    score = visible & (1u << i) ? score : -INFINITY;
  }
}

template <class T, int D, int Keys>
struct Softmax {
  using Scores = float[Keys / 8][4];
  using Weights = uint32_t[Keys / 16][4];  // the A operand of weights @ V

  // Leaves every weight within float16's range.
  static constexpr float kMaxLaneWeight = 16384;

  float peak[2];
  float weight[2];  // this lane's share of each row's total
  float sums[D / 8][4];

  __device__ void reset() {
    peak[0] = peak[1] = kNoPeak;
    weight[0] = weight[1] = 0;
#pragma unroll
    for (int i = 0; i < D / 2; ++i) sums[i / 4][i % 4] = 0;
  }

  // Weighs the first tile after reset() relative to each row's greatest score.
  __device__ void weigh_first(const Scores& scores, float scale, Weights& weights) {
    peak[0] = max(kNoPeak, tile_peak(scores, 0) * scale);
    peak[1] = max(kNoPeak, tile_peak(scores, 1) * scale);
    add(exponentiate(scores, scale, weights));
  }

  // Any reference point gives the same softmax as long as no weight overflows. So this keeps the
  // old peak, which saves finding the maximum and rescaling, and starts again only if the weights
  // come out too large. Only the rows at fault move, so no row's rounding depends on another row.
  __device__ void weigh(const Scores& scores, float scale, Weights& weights) {
    float2 added = exponentiate(scores, scale, weights);
    if (__any_sync(kAllLanes, max(added.x, added.y) > kMaxLaneWeight)) [[unlikely]] {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const bool too_large = row_max(half == 0 ? added.x : added.y) > kMaxLaneWeight;
        const float raised = tile_peak(scores, half) * scale;
        rescale(half, too_large ? raised : peak[half]);
      }
      added = exponentiate(scores, scale, weights);
    }
    add(added);
  }

  __device__ float row_weight(int half) const {
    const float pair = weight[half] + __shfl_xor_sync(kAllLanes, weight[half], 1);
    return pair + __shfl_xor_sync(kAllLanes, pair, 2);
  }

 private:
  __device__ static float row_max(float value) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, 1));
    return max(value, __shfl_xor_sync(kAllLanes, value, 2));
  }

  __device__ static float tile_peak(const Scores& scores, int half) {
    float even = scores[0][2 * half];
    float odd = scores[0][2 * half + 1];
#pragma unroll
    for (int tile = 1; tile < Keys / 8; ++tile) {
      even = max(even, scores[tile][2 * half]);
      odd = max(odd, scores[tile][2 * half + 1]);
    }
    return row_max(max(even, odd));
  }

  __device__ void rescale(int half, float new_peak) {
    const float factor = fast_exp2(peak[half] - new_peak);
    peak[half] = new_peak;
    weight[half] *= factor;
#pragma unroll
    for (int i = 0; i < D / 4; ++i) sums[i / 2][2 * half + i % 2] *= factor;
  }

  // Returns this lane's total for each of its two rows.
  __device__ float2 exponentiate(const Scores& scores, float scale, Weights& weights) const {
    float total[2];
#pragma unroll
    for (int tile = 0; tile < Keys / 8; ++tile) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float even = fast_exp2(fmaf(scores[tile][2 * half], scale, -peak[half]));
        const float odd = fast_exp2(fmaf(scores[tile][2 * half + 1], scale, -peak[half]));
        total[half] = tile == 0 ? even + odd : total[half] + (even + odd);
        weights[tile / 2][tile % 2 * 2 + half] = pack_pair<T>(even, odd);
      }
    }
    return {total[0], total[1]};
  }

  __device__ void add(float2 added) {
    weight[0] += added.x;
    weight[1] += added.y;
  }
};

}  // namespace archwheel::sink_attention
