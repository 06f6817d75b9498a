// Rows of Q, K, V or output in shared memory.
#pragma once

#include "sink_attention/softmax.cuh"

namespace archwheel::sink_attention {

inline constexpr int kWarpRows = 16;
inline constexpr int kChunkElements = 8;
inline constexpr int kPanelChunks = 8;
inline constexpr int kPanelColumns = kPanelChunks * kChunkElements;

// Panels of 64 columns, each row's 16-byte chunks permuted by the row number. That is free of bank
// conflicts along rows and along columns, and is the 128-byte swizzle of TMA and wgmma.
template <int Rows, int D>
struct Tile {
  static constexpr int kChunks = D / kChunkElements;
  static constexpr int kPanels = D / kPanelColumns;

  uint4 panels[kPanels][Rows][kPanelChunks];

  __device__ uint4* chunk(unsigned row, unsigned index) {
    return &panels[index / kPanelChunks][row][(index ^ row) % kPanelChunks];
  }

  __device__ uint32_t address(int row, int index) { return shared_address(chunk(row, index)); }
};

// float8.cuh has the other kind.
template <int Keys, int D, bool Float8 = false>
struct KeyValueTile {
  Tile<Keys, D> k;
  Tile<Keys, D> v;
};

template <int Groups, int Tiles>
__device__ inline void clear_scores(float (&scores)[Groups][Tiles][4]) {
#pragma unroll
  for (int i = 0; i < Groups * Tiles * 4; ++i) scores[i / (4 * Tiles)][i / 4 % Tiles][i % 4] = 0;
}

// Finishes a warp's 16 rows, from `first_row` of the block. They pass through the same rows of
// `staging`, so that the stores are whole lines.
template <class T, class Weight, int D, int Keys, int Rows>
__device__ inline void store_rows(const Params& p, const RowBlock& block, int first_row,
                                  const Softmax<Weight, D, Keys>& softmax,
                                  const float (&sinks_log2)[2], Tile<Rows, D>& staging) {
  constexpr int kChunks = Tile<Rows, D>::kChunks;
  constexpr int kEightRowsOfWords = 8 * kPanelColumns / 2;
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    factors[half] = output_factor(softmax.peak[half], softmax.row_weight(half), sinks_log2[half]);
  }
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    auto* words = reinterpret_cast<uint32_t*>(staging.chunk(first_row + fragment_row(0), chunk)) +
                  lane_index() % 4;
    const auto& sums = softmax.sums[chunk];
    words[0] = pack_pair<T>(sums[0] * factors[0], sums[1] * factors[0]);
    words[kEightRowsOfWords] = pack_pair<T>(sums[2] * factors[1], sums[3] * factors[1]);
  }
  __syncwarp();
  constexpr int kRowsAtOnce = kWarpSize / kChunks;
  const int chunk = lane_index() % kChunks;
  const int lane_row = first_row + lane_index() / kChunks;
  uint4 values[kWarpRows / kRowsAtOnce];
#pragma unroll
  for (int i = 0; i < kWarpRows / kRowsAtOnce; ++i)
    values[i] = *staging.chunk(lane_row + i * kRowsAtOnce, chunk);
#pragma unroll
  for (int i = 0; i < kWarpRows / kRowsAtOnce; ++i) {
    const int row = lane_row + i * kRowsAtOnce;
    store_if(row < block.rows, block.address<T>(p, p.out, row) + chunk * kChunkElements, values[i]);
  }
}

}  // namespace archwheel::sink_attention
