// The main loop of the direct path: one warp multiplies a run of tiles by a batch's tokens.
#pragma once

#include "mxfp4_moe/arithmetic.cuh"

namespace archwheel::mxfp4_moe::direct {

inline constexpr int kStepBlocks = 3;
inline constexpr int kStepBytes = kStepBlocks * kTileBytes;
inline constexpr int kRingSteps = 3;

struct alignas(16) Ring {
  uint8_t steps[kRingSteps][kStepBytes];
};

// Tiles pass through a ring that is the warp's own, so no barrier joins the warps. Loads straight
// to registers would not do: the compiler waits for all of them at once, and memory goes idle.
class WeightStream {
 public:
  __device__ WeightStream(Ring& ring, const uint8_t* tiles, int blocks)
      : ring_(ring),
        source_(tiles + lane_offset()),
        bytes_left_(blocks * kTileBytes - lane_offset()) {
#pragma unroll
    for (int step = 0; step < kRingSteps; ++step) fetch(step);
  }

  // Reads the next step, and starts to refill its place.
  __device__ void next(PackedTile (&tiles)[kStepBlocks]) {
    wait_for_copies<kRingSteps - 1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStepBlocks; ++i) {
      tiles[i] = PackedTile::from_shared(ring_.steps[step_] + i * kTileBytes);
    }
    __syncwarp();
    fetch(step_);
    step_ = step_ == kRingSteps - 1 ? 0 : step_ + 1;
  }

 private:
  __device__ static int lane_offset() { return lane_index() * sizeof(uint4); }

  __device__ void fetch(int step) {
    const uint32_t target = shared_address(ring_.steps[step]) + lane_offset();
    const int end = min(bytes_left_, kStepBytes - lane_offset());
#pragma unroll
    for (int offset = 0; offset < kStepBytes; offset += kWarpSize * sizeof(uint4)) {
      if (offset < end) copy_async(target + offset, source_ + offset);
    }
    commit_copies();
    source_ += kStepBytes;
    bytes_left_ -= kStepBytes;
  }

  Ring& ring_;
  const uint8_t* source_;
  int bytes_left_;
  int step_ = 0;
};

// `rows` are the lane's tokens, from the stream's first column. They come through L1, since the
// block's other strips need the same ones.
template <class T, int Groups>
__device__ inline void multiply(StripSums<Groups>& sums, WeightStream& stream,
                                const T* (&rows)[Groups], int blocks, int tokens) {
  const auto has_group = [&](int group) { return group == 0 || group * kGroupTokens < tokens; };
  const auto step = [&](int count) {
    uint4 columns[kStepBlocks][Groups];
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
#pragma unroll
      for (int i = 0; i < kStepBlocks; ++i) {
        const auto* block = reinterpret_cast<const uint4*>(rows[group] + i * kBlockColumns);
        columns[i][group] =
            i < count && has_group(group) ? __ldca(block + lane_index() % 4) : uint4{};
      }
      rows[group] += kStepBlocks * kBlockColumns;
    }
    PackedTile tiles[kStepBlocks];
    stream.next(tiles);
#pragma unroll
    for (int i = 0; i < kStepBlocks; ++i) {
      if (i >= count) break;
      Fragments weights;
      decode<T>(tiles[i], weights);
#pragma unroll
      for (int group = 0; group < Groups; ++group) {
        const uint4 x = columns[i][group];
        if (has_group(group)) multiply_group<T>(sums, group, weights, {x.x, x.y, x.z, x.w});
      }
    }
  };
#pragma unroll 1
  for (; blocks >= kStepBlocks; blocks -= kStepBlocks) step(kStepBlocks);
  if (blocks > 0) step(blocks);
}

}  // namespace archwheel::mxfp4_moe::direct
