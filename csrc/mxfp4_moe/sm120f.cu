// block_scaled.cuh on the tensor cores that take 4-bit weights and both scales themselves.
#include "common/ptx_sm120f.cuh"
#include "mxfp4_moe/block_scaled.cuh"

namespace archwheel::mxfp4_moe::sm120f {

struct Mma {
  struct Weights {
    uint32_t codes[4];
    uint32_t scale;

    __device__ Weights(uint4 spread, uint32_t upper_scale, uint32_t lower_scale)
        : codes{spread.x, spread.y, spread.z, spread.w},
          scale(lane_index() % 2 == 0 ? upper_scale : lower_scale) {}
  };

  struct Tokens {
    uint2 values;
    uint32_t scale;

    __device__ Tokens(uint2 mine, const uint8_t* scales)
        : values(mine), scale(scales[lane_index() / 4]) {}
  };

  __device__ static void add_product(float (&sum)[4], const Weights& a, const Tokens& b) {
    mma_block_scaled(sum, a.codes, b.values.x, b.values.y, a.scale, b.scale);
  }
};

void run(const Params& p, Context& context) { block_scaled::run_with<Mma>(p, context); }

}  // namespace archwheel::mxfp4_moe::sm120f
