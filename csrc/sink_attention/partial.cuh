// Results for part of a row's keys, and how they are merged.
#pragma once

#include "sink_attention/softmax.cuh"

namespace archwheel::sink_attention {

// Attention over some of a row's keys, before the sink and the division.
template <int D>
struct PartialRow {
  static constexpr int kQuads = D / 4;  // a merging thread takes four columns

  float4 sums[kQuads];
  float peak;
  float weight;
};

// Stores the first `rows` of a warp's 16 rows, each at `row_at(row)`.
template <class T, int D, int Keys, class RowAt>
__device__ inline void store_partial_rows(const Softmax<T, D, Keys>& softmax, int rows,
                                          RowAt row_at) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = softmax.row_weight(half);
    if (fragment_row(half) >= rows) continue;
    PartialRow<D>& row = row_at(fragment_row(half));
#pragma unroll
    for (int tile = 0; tile < D / 8; ++tile) {
      const float* pair = &softmax.sums[tile][2 * half];
      reinterpret_cast<float2*>(row.sums)[4 * tile + lane_index() % 4] = {pair[0], pair[1]};
    }
    if (lane_index() % 4 == 0) {
      row.peak = softmax.peak[half];
      row.weight = weight;
    }
  }
}

// Four columns of a PartialRow.
struct Partial {
  float4 sums = {};
  float peak = kNoPeak;
  float weight = 0;

  template <int D>
  __device__ static Partial load(const PartialRow<D>& row, int quad) {
    return {row.sums[quad], row.peak, row.weight};
  }

  template <int D>
  __device__ void store(PartialRow<D>& row, int quad) const {
    row.sums[quad] = sums;
    if (quad == 0) {
      row.peak = peak;
      row.weight = weight;
    }
  }

  // Merges part(0) to part(Count - 1), all loaded before the first is needed.
  template <int Count, class Part>
  __device__ static Partial merge(Part part) {
    Partial parts[Count];
    Partial all;
#pragma unroll
    for (int i = 0; i < Count; ++i) parts[i] = part(i);
#pragma unroll
    for (const Partial& one : parts) all.peak = max(all.peak, one.peak);
#pragma unroll
    for (const Partial& one : parts) {
      const float factor = fast_exp2(one.peak - all.peak);
      all.weight += factor * one.weight;
      all.sums.x += factor * one.sums.x;
      all.sums.y += factor * one.sums.y;
      all.sums.z += factor * one.sums.z;
      all.sums.w += factor * one.sums.w;
    }
    return all;
  }

  // Merges part(first), part(first + step) and so on, up to `end`.
  template <class Part>
  __device__ static Partial merge_range(int first, int end, int step, Part part) {
    constexpr int kAtOnce = 6;
    Partial all;
#pragma unroll 1
    for (; first < end; first += kAtOnce * step) {
      all = merge<kAtOnce + 1>([&](int i) {
        return i == kAtOnce ? all : first + i * step < end ? part(first + i * step) : Partial{};
      });
    }
    return all;
  }

  template <class T>
  __device__ void finish(float sink_log2, T* row, int quad) const {
    const float factor = output_factor(peak, weight, sink_log2);
    reinterpret_cast<uint2*>(row)[quad] = {pack_pair<T>(sums.x * factor, sums.y * factor),
                                           pack_pair<T>(sums.z * factor, sums.w * factor)};
  }
};

}  // namespace archwheel::sink_attention
