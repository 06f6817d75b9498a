// A software model of mma.sync.m16n8k32.kind::mxf8f6f4.block_scale.scale_vec::1X for e2m1 by e4m3,
// with byte-id and thread-id 0. It follows the PTX ISA's sections "Matrix Fragments for
// mma.m16n8k32" and "Block Scaling", and compiles for the host too.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>

namespace sm120_model {

inline constexpr int kLanes = 32, kM = 16, kN = 8, kK = 32;

// Wrong readings of the ISA, which the tests must notice.
enum class Fault { kNone, kAColumns, kBRows, kSumRows, kAScaleLane, kBScaleLane, kCodeBits, kEnd };

struct Operands {
  uint32_t a[4];
  uint32_t b[2];
  uint32_t a_scale;
  uint32_t b_scale;
};

struct Place {
  int row;
  int column;
};

struct Sums {
  float values[4];
};

// Where a lane's elements lie in each matrix. Four lanes in a row are a quad.
struct Layout {
  Fault fault;

  __host__ __device__ Place a(int lane, int i) const {
    const bool right_half = (i >= 8) != (fault == Fault::kAColumns);
    return {lane / 4 + (i / 4 % 2) * 8, lane % 4 * 4 + i % 4 + (right_half ? 16 : 0)};
  }

  __host__ __device__ Place b(int lane, int i) const {
    if (fault == Fault::kBRows) return {lane % 4 * 8 + i, lane / 4};
    return {lane % 4 * 4 + i % 4 + (i >= 4 ? 16 : 0), lane / 4};
  }

  __host__ __device__ Place sum(int lane, int i) const {
    const bool lower_half = (i >= 2) != (fault == Fault::kSumRows);
    return {lane / 4 + (lower_half ? 8 : 0), lane % 4 * 2 + i % 2};
  }

  // A quad's first two lanes give the scales of its two rows, and its first that of its column.
  __host__ __device__ int a_scale_lane(int row) const {
    return row % 8 * 4 + ((row >= 8) != (fault == Fault::kAScaleLane));
  }

  __host__ __device__ int b_scale_lane(int column) const {
    return fault == Fault::kBScaleLane ? column : column * 4;
  }

  // A code is the central four bits of its byte.
  __host__ __device__ int code_shift() const { return fault == Fault::kCodeBits ? 1 : 2; }
};

__host__ __device__ inline float small_float(int code, int exponent_bits, int fraction_bits) {
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int exponent = (code >> fraction_bits) & ((1 << exponent_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int steps = exponent ? (fraction + (1 << fraction_bits)) << (exponent - 1) : fraction;
  const float size = static_cast<float>(steps) / (1 << (bias - 1 + fraction_bits));
  return code >> (exponent_bits + fraction_bits) ? -size : size;
}

// The ISA does not promise that padding is ignored, so any that is set gives NaN.
__host__ __device__ inline float e2m1(uint8_t byte, int shift) {
  return byte & ~(0xf << shift) ? NAN : small_float(byte >> shift, 2, 1);
}

__host__ __device__ inline float e4m3(uint8_t byte) {
  return (byte & 0x7f) == 0x7f ? NAN : small_float(byte, 4, 3);
}

// One lane's share of (A * a_scale) (B * b_scale).
__host__ __device__ inline Sums product(const Operands (&warp)[kLanes], int own_lane,
                                        Layout layout) {
  uint8_t a[kM][kK];
  uint8_t b[kK][kN];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 16; ++i) {
      const Place place = layout.a(lane, i);
      a[place.row][place.column] = warp[lane].a[i / 4] >> (i % 4 * 8);
    }
    for (int i = 0; i < 8; ++i) {
      const Place place = layout.b(lane, i);
      b[place.row][place.column] = warp[lane].b[i / 4] >> (i % 4 * 8);
    }
  }
  Sums sums;
  for (int i = 0; i < 4; ++i) {
    const auto [row, column] = layout.sum(own_lane, i);
    float sum = 0;
    for (int k = 0; k < kK; ++k) sum += e2m1(a[row][k], layout.code_shift()) * e4m3(b[k][column]);
    const int a_scale = warp[layout.a_scale_lane(row)].a_scale & 0xff;
    const int b_scale = warp[layout.b_scale_lane(column)].b_scale & 0xff;
    sums.values[i] =
        a_scale == 0xff || b_scale == 0xff ? NAN : ldexpf(sum, a_scale + b_scale - 254);
  }
  return sums;
}

}  // namespace sm120_model
