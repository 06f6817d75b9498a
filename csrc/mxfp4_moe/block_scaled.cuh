// MXFP4 by MXFP8 for mma_gemm.cuh. One MMA covers one block of 32, so each takes its operands'
// scales beside them. The variants differ only in the class that wraps it, Mma, with:
//   Weights(codes, upper_scale, lower_scale)   a lane's A operand, and the scales of its two rows
//   Tokens(values, scales)                     a lane's B operand, and the group's 8 scales
//   add_product(sum, weights, tokens)
// A scale is a byte that stands for 2^(byte - 127).
#pragma once

#include "mxfp4_moe/mma_gemm.cuh"
#include "mxfp4_moe/mxfp8.cuh"
#include "mxfp4_moe/variants.h"

namespace archwheel::mxfp4_moe::block_scaled {

using namespace mma_gemm;

// One block of a unit's slots. A panel's two tiles lie at the start of the unit's place in it.
struct TokenTile {
  uint8_t values[kUnitSlots][kBlockColumns];
  uint8_t scales[kUnitSlots];
};

__device__ inline TokenTile& token_tile(uint8_t* inputs, const Work& work, int unit, int block) {
  uint8_t* place =
      inputs + block / kPanelBlocks * work.panel_bytes + static_cast<int64_t>(unit) * kUnitBytes;
  return reinterpret_cast<TokenTile*>(place)[block % kPanelBlocks];
}

// Columns 4 * index to 4 * index + 3 of a word, each code in bits 2 to 5 of a byte.
__device__ inline uint32_t spread_codes(uint32_t word, int index) {
  const uint32_t low = move_pair(word, 2 * index);
  const uint32_t high = move_pair(word, 2 * index + 1);
  return (__byte_perm(low << 4, high << 4, kHighBytes) & 0x1c1c1c1c) |
         (__byte_perm(low, high, kHighBytes) >> 2 & 0x20202020);
}

template <class Mma>
struct Math {
  static constexpr int kUnitInputBytes = kPanelBlocks * sizeof(TokenTile);

  template <int Units>
  __device__ __forceinline__ static void multiply_block(WarpSums& sums,
                                                        const Stage<Units, kUnitInputBytes>& stage,
                                                        int warp, int block) {
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      const auto [codes, scales] =
          PackedTile::from_shared(stage.weights[warp * kWarpStrips + i] + block * kTileBytes);
      const typename Mma::Weights halves[] = {half_of_tile(codes.x, codes.y, scales),
                                              half_of_tile(codes.z, codes.w, scales >> 16)};
#pragma unroll
      for (int group = 0; group < Units * kUnitGroups; ++group) {
        const auto& tile =
            reinterpret_cast<const TokenTile*>(stage.tokens[group / kUnitGroups])[block];
        const int first = group % kUnitGroups * kGroupTokens;
        const typename Mma::Tokens tokens(
            reinterpret_cast<const uint2*>(tile.values + first)[lane_index()], tile.scales + first);
        Mma::add_product(sums[i][0][group], halves[0], tokens);
        Mma::add_product(sums[i][1][group], halves[1], tokens);
      }
      __syncwarp();  // or the compiler merges the strips' loops, and runs out of registers
    }
  }

  __device__ __forceinline__ static void store(const Params& p, const Work& work, const Task& task,
                                               int strip, const StripTerms (&terms)[kWarpStrips],
                                               const WarpSums& sums) {
    if (!task.is_down) {
      if (strip < p.gate_up.strips) store_block(p, work, task, strip / kWarpStrips, terms, sums);
      return;
    }
#pragma unroll
    for (int i = 0; i < kWarpStrips; ++i) {
      if (strip + i >= p.down.strips) continue;
      store_strip<ExpertOutput>(p, work, task, strip + i, terms[i], sums[i]);
    }
  }

 private:
  __device__ static Mma::Weights half_of_tile(uint32_t upper, uint32_t lower, uint32_t scales) {
    // The largest block of a row, stored as 254, is doubled here as in decode().
    const auto scale = [](int stored) -> uint32_t { return max(stored - 126, 0); };
    return {{spread_codes(upper, 0), spread_codes(lower, 0), spread_codes(upper, 1),
             spread_codes(lower, 1)},
            scale(scales & 0xff),
            scale(scales >> 8 & 0xff)};
  }

  // A warp's two gate-up strips give one block of the down projection's inputs.
  __device__ __forceinline__ static void store_block(const Params& p, const Work& work,
                                                     const Task& task, int block,
                                                     const StripTerms (&strip_terms)[kWarpStrips],
                                                     const WarpSums& sums) {
    const int quad = lane_index() / 4;
    const QuadTerms terms[] = {strip_terms[0].quad(quad, p.gate_up.bias_dtype),
                               strip_terms[1].quad(quad, p.gate_up.bias_dtype)};
    for_each_token<kBatchUnits * kUnitGroups>(task, [&](int group, int parity) {
      const float2 low = activate(terms[0].apply(quad_sums(sums[0], group, parity)), p);
      const float2 high = activate(terms[1].apply(quad_sums(sums[1], group, parity)), p);
      uint32_t largest =
          max(max(magnitude(low.x), magnitude(low.y)), max(magnitude(high.x), magnitude(high.y)));
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2) {
        largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
      }
      const Mxfp8Scale scale(largest);
      TokenTile& tile = token_tile(work.activations, work,
                                   task.first_slot / kUnitSlots + group / kUnitGroups, block);
      const int slot = group % kUnitGroups * kGroupTokens + lane_index() % 4 * 2 + parity;
      auto* pairs = reinterpret_cast<uint16_t*>(tile.values[slot]);
      pairs[quad] = scale.round(low);
      pairs[kStripQuads + quad] = scale.round(high);
      if (quad == 0) tile.scales[slot] = scale.byte();
    });
  }
};

template <class Mma>
void run_with(const Params& p, Context& context) {
  if (!p.mxfp8) return sm80::run(p, context);
  const Work work = sm89::sort_into_tiles(p, context);
  launch_gemm<Math<Mma>>(p, work, context);
  combine(p, work, context);
}

}  // namespace archwheel::mxfp4_moe::block_scaled
