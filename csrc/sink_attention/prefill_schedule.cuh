// Deals prefill work to persistent blocks, with no counter in global memory, which would need a
// launch to clear it. The work is put in order of falling length, and each round is dealt in the
// opposite direction from the last.
#pragma once

#include "sink_attention/prefill_grid.cuh"

namespace archwheel::sink_attention::sm90a {

// Lives in shared memory.
class Schedule {
 public:
  // Beyond this a block has so many rounds that their lengths even out unsorted.
  static constexpr int kMaxSorted = 512;

  // For the whole block, before a barrier. Every block finds the same order.
  __device__ void sort(const Params& p, const PrefillGrid& grid, uint4* scratch) {
    if (!sorts(p, grid)) return;
    auto* ranks = reinterpret_cast<uint32_t*>(scratch);
    const int quads = ceil_div(grid.pieces, 4);
#pragma unroll 1
    for (int piece = threadIdx.x; piece < 4 * quads; piece += blockDim.x) {
      ranks[piece] = piece < grid.pieces ? priority(p, grid, piece) : 0;
      order_[piece] = kNothing;
    }
    __syncthreads();
#pragma unroll 1
    for (int piece = threadIdx.x; piece < grid.pieces; piece += blockDim.x) {
      const uint32_t mine = ranks[piece];
      if (mine == 0) continue;
      int ahead = 0;
#pragma unroll 4
      for (int i = 0; i < quads; ++i) {
        const uint4 others = scratch[i];
        ahead += (others.x > mine) + (others.y > mine) + (others.z > mine) + (others.w > mine);
      }
      order_[ahead] = piece;
    }
  }

  __device__ static bool has_round(const Params& p, const PrefillGrid& grid, int round) {
    return round * gridDim.x < grid.pieces * p.kv_heads;
  }

  // This block's work in a round; it may have no rows.
  __device__ PrefillWork work(const Params& p, const PrefillGrid& grid, int round) const {
    const int index =
        round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    const int rank = grid.kv_heads.divide(index);
    if (rank >= grid.pieces) return {};
    const int piece = sorts(p, grid) ? order_[rank] : rank;
    return piece == kNothing ? PrefillWork{} : grid.find(p, piece, index - rank * p.kv_heads);
  }

 private:
  static constexpr int16_t kNothing = -1;

  // One sequence is in order as it is, and one round needs no order.
  __device__ static bool sorts(const Params& p, const PrefillGrid& grid) {
    return p.batch > 1 && has_round(p, grid, 1) && grid.pieces <= kMaxSorted;
  }

  // Zero for an empty piece. The low bits make the others differ.
  __device__ static uint32_t priority(const Params& p, const PrefillGrid& grid, int piece) {
    constexpr uint32_t kTieBits = 1023;
    static_assert(kMaxSorted <= kTieBits);
    const PrefillWork work = grid.find(p, piece, 0);
    if (work.block.rows <= 0) return 0;
    const KeyRange keys = work.block.keys(p);
    // Positive floats are ordered like their bits.
    return (__float_as_uint(__fdividef(keys.end - keys.begin, work.splits)) | kTieBits) - piece;
  }

  int16_t order_[kMaxSorted];
};

}  // namespace archwheel::sink_attention::sm90a
