// From packed weights to MMA operands, and from sums to results. Every GEMM kernel shares this.
//
// Weights are the A side of the MMA and tokens the B side, in groups of 8. Lane 4g + t of a warp
// holds rows 4g to 4g + 3 of a strip, as two MMAs of 16 rows, so it ends with two whole gate and up
// pairs. Of each block it holds columns 8t to 8t + 7, as two MMA steps: a dot product allows any
// order of K, provided the tokens come in the same one.
#pragma once

#include "common/dtype.cuh"
#include "mxfp4_moe/params.h"

namespace archwheel::mxfp4_moe {

inline constexpr int kGroupTokens = 8;
inline constexpr int kQuadRows = 4;
inline constexpr int kStripQuads = kStripRows / kQuadRows;
inline constexpr float kLog2E = 1.44269504f;

__device__ inline const uint16_t* token_row(const Params& p, int token) {
  return static_cast<const uint16_t*>(p.x) + token * p.x_stride;
}

__device__ inline const uint8_t* strip_tiles(const Weights& weights, int expert, int strip) {
  return weights.tiles +
         (static_cast<int64_t>(expert) * weights.strips + strip) * weights.blocks * kTileBytes;
}

// One lane's share of a tile: a word of codes and a scale byte for each of its four rows.
struct PackedTile {
  uint4 codes;
  uint32_t scales;

  __device__ static int codes_offset() { return lane_index() * sizeof(uint4); }
  __device__ static int scales_offset() { return kTileCodeBytes + lane_index() / 4 * kQuadRows; }

  __device__ static PackedTile from_shared(const uint8_t* tile) {
    return {*reinterpret_cast<const uint4*>(tile + codes_offset()),
            *reinterpret_cast<const uint32_t*>(tile + scales_offset())};
  }
};

// Two bytes of `scales` as powers of two. The byte 254 becomes T's largest.
template <class T, int First, int Second = First + 2>
__device__ inline Pair<T> scale_pair(uint32_t scales) {
  if constexpr (std::is_same_v<T, Bfloat16>) {
    static_assert(Second == First + 2);
    return as<Pair<T>>((First == 0 ? scales << 7 : scales >> 1) & 0x7f807f80);
  } else {
    constexpr uint32_t kZeroScales = 0x00010001 * (254 - 30);
    const uint32_t bytes = __byte_perm(scales, 0, 0x4040 + First + (Second << 8));
    const uint32_t clamped = as<uint32_t>(__hmax2(as<__half2>(bytes), as<__half2>(kZeroScales)));
    return as<Pair<T>>((clamped - kZeroScales) << 10);
  }
}

// Columns 2 * index and 2 * index + 1 of a word, with their signs at bit 15 of each half and their
// other bits at 6 to 8. What lies between is left over from other codes.
__device__ inline uint32_t move_pair(uint32_t word, int index) {
  return index < 3 ? __funnelshift_r(word, word, 3 * index) : (word & 0x001b001b) * 0x4108;
}

// A code's two exponent bits become T's lowest, so that its subnormal 0.5 is a subnormal of T, and
// one multiplication then scales it.
template <class T>
__device__ inline uint32_t decode_pair(uint32_t word, int index, Pair<T> scale) {
  const uint32_t moved = move_pair(word, index);
  const uint32_t bits = std::is_same_v<T, Bfloat16>
                            ? moved & 0x81c081c0
                            : (moved & 0x01c001c0) * 8 + (moved & 0x80008000);
  return as<uint32_t>(__hmul2(as<Pair<T>>(bits), scale));
}

// A tile as A operands: [half of the rows][step along K][register].
using Fragments = uint32_t[2][2][4];

template <class T>
__device__ inline void decode(const PackedTile& tile, Fragments& fragments) {
  const Pair<T> even = scale_pair<T, 0>(tile.scales);
  const Pair<T> odd = scale_pair<T, 1>(tile.scales);
  const uint32_t words[] = {tile.codes.x, tile.codes.y, tile.codes.z, tile.codes.w};
  const T scales[] = {even.x, odd.x, even.y, odd.y};
#pragma unroll
  for (int row = 0; row < kQuadRows; ++row) {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      fragments[row / 2][index / 2][index % 2 * 2 + row % 2] =
          decode_pair<T>(words[row], index, {scales[row], scales[row]});
    }
  }
}

// A lane's sums over a strip: [half of the rows][group of tokens][register].
template <int Groups>
using StripSums = float[2][Groups][4];

// Multiplies a tile by a group of tokens, of which the lane holds four pairs of columns.
template <class T, int Groups>
__device__ inline void multiply_group(StripSums<Groups>& sums, int group, const Fragments& weights,
                                      const uint32_t (&tokens)[4]) {
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    mma<T>(sums[0][group], weights[0][step], tokens[2 * step], tokens[2 * step + 1]);
    mma<T>(sums[1][group], weights[1][step], tokens[2 * step], tokens[2 * step + 1]);
  }
}

// The lane's four rows for token 2t + `parity` of a group.
template <int Groups>
__device__ inline float4 quad_sums(const StripSums<Groups>& sums, int group, int parity) {
  return {sums[0][group][parity], sums[0][group][2 + parity], sums[1][group][parity],
          sums[1][group][2 + parity]};
}

// What turns the sums of a few rows into W x + b.
template <int Rows>
struct RowTerms {
  float factor[Rows];
  float bias[Rows];

  __device__ float apply(int row, float sum) const { return sum * factor[row] + bias[row]; }

  __device__ float4 apply(float4 sums) const {
    return {apply(0, sums.x), apply(1, sums.y), apply(2, sums.z), apply(3, sums.w)};
  }
};

using QuadTerms = RowTerms<kQuadRows>;

// A strip's exponents and biases, a row to a lane. They stay raw until they are used, so that a
// main loop can run while they load.
class StripTerms {
 public:
  __device__ StripTerms(const Weights& weights, int expert, int strip) {
    const int64_t row =
        (static_cast<int64_t>(expert) * weights.strips + strip) * kStripRows + lane_index();
    exponent_ = __ldcg(weights.exponents + row);
    bias_ = load_float_bits(weights.bias, row, weights.bias_dtype);
  }

  __device__ QuadTerms quad(int index, Dtype bias_dtype) const {
    return rows<kQuadRows>(index * kQuadRows, bias_dtype);
  }

  template <int Rows>
  __device__ RowTerms<Rows> rows(int first, Dtype bias_dtype) const {
    // 2^(exponent - 128), since decoding doubles the codes of a row's largest block.
    const float factor =
        __uint_as_float(exponent_ > 1 ? (exponent_ - 1) << 23 : 0x200000 << exponent_);
    const float bias = float_from_bits(bias_, bias_dtype);
    RowTerms<Rows> terms;
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      terms.factor[row] = __shfl_sync(kAllLanes, factor, first + row);
      terms.bias[row] = __shfl_sync(kAllLanes, bias, first + row);
    }
    return terms;
  }

 private:
  uint32_t exponent_;
  uint32_t bias_;
};

__device__ inline float activate(float gate, float up, const Params& p) {
  gate = min_or_nan(gate, p.limit);
  up = min_or_nan(max_or_nan(up, -p.limit), p.limit);
  const float gated = gate * fast_reciprocal(1 + fast_exp2(gate * (-kLog2E * p.alpha)));
  return gated * up + gated;
}

// The two channels that four gate and up rows give.
__device__ inline float2 activate(float4 rows, const Params& p) {
  return {activate(rows.x, rows.y, p), activate(rows.z, rows.w, p)};
}

template <class T>
__device__ inline uint2 pack_quad(float4 rows) {
  return {pack_pair<T>(rows.x, rows.y), pack_pair<T>(rows.z, rows.w)};
}

}  // namespace archwheel::mxfp4_moe
