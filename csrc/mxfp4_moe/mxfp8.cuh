// Rounding to e4m3 under a power-of-two scale, as ops/reference.py's round_to_mxfp8 does.
#pragma once

#include "common/dtype.cuh"
#include "common/ptx_sm89.cuh"

namespace archwheel::mxfp4_moe {

// For __byte_perm: the high bytes of two pairs of 16-bit values.
inline constexpr int kHighBytes = 0x7531;

// The bits of |value|. They order as the magnitudes do, with NaN on top.
__device__ inline uint32_t magnitude(float value) { return __float_as_uint(value) & 0x7fffffff; }

// The largest magnitude() among eight values of T.
template <class T>
__device__ inline uint32_t largest_magnitude(uint4 vector) {
  const auto larger = [](uint32_t a, uint32_t b) {
    return __hmax2_nan(__habs2(as<Pair<T>>(a)), __habs2(as<Pair<T>>(b)));
  };
  const Pair<T> pair = __hmax2_nan(larger(vector.x, vector.y), larger(vector.z, vector.w));
  return magnitude(static_cast<float>(__hmax_nan(pair.x, pair.y)));
}

// The least power of two under which a magnitude does not clip. An infinity or a NaN makes every
// value under its scale a NaN.
class Mxfp8Scale {
 public:
  __device__ explicit Mxfp8Scale(uint32_t largest) {
    // e4m3's largest is 1.75 * 2^8, so a fraction over 1.75 must carry into the exponent.
    byte_ = max(static_cast<int>((largest + 0x1fffff) >> 23) - 8, 1);
    inverse_ = largest < 0x7f800000 ? __uint_as_float((254 - byte_) << 23) : NAN;
  }

  __device__ uint8_t byte() const { return byte_; }
  __device__ float value() const { return __uint_as_float(byte_ << 23); }

  __device__ uint16_t round(float2 pair) const {
    return pack_e4m3(pair.x * inverse_, pair.y * inverse_);
  }

  // Two pairs of T.
  template <class T>
  __device__ uint32_t round(uint32_t low, uint32_t high) const {
    const auto widen = [](Pair<T> pair) { return float2{pair.x, pair.y}; };
    return round(widen(as<Pair<T>>(low))) | uint32_t{round(widen(as<Pair<T>>(high)))} << 16;
  }

 private:
  int byte_;
  float inverse_;
};

}  // namespace archwheel::mxfp4_moe
