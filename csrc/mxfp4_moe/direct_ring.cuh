// A warp's weights pass through a ring that is its own, so no barrier joins the warps. Loads
// straight to registers would not do: the compiler waits for all of them at once.
//
// RingLoader has two forms. Bulk copies are better where they exist, because a load of tokens
// returns only after every cp.async that came before it.
//
// Order: wait() puts a step's copy before its reads, and release() those before the next copy. Only
// bulk copies are in another proxy than the reads, and so need a fence beside the warp barrier.
#pragma once

#include "mxfp4_moe/arithmetic.cuh"

#if __CUDA_ARCH__ >= 900
#include "common/ptx_sm90.cuh"
#endif

namespace archwheel::mxfp4_moe::direct {

inline constexpr int kStepBlocks = 3;
inline constexpr int kStepBytes = kStepBlocks * kTileBytes;
inline constexpr int kRingSteps = 3;

struct alignas(16) Ring {
  uint8_t steps[kRingSteps][kStepBytes];
  uint64_t barriers[kRingSteps];  // for bulk copies
};

#if __CUDA_ARCH__ >= 900

struct RingLoader {
  __device__ static void prepare(Ring& ring) {
    if (lane_index() < kRingSteps) filled(ring, lane_index()).init(1);
    release();
  }

  __device__ static void start(Ring& ring, int step, const uint8_t* source, int bytes) {
    if (bytes <= 0 || !elect_one_lane()) return;
    filled(ring, step).arrive_expecting(bytes);
    copy_bulk(shared_address(ring.steps[step]), source, bytes, filled(ring, step),
              read_once_policy());
  }

  __device__ static void wait(Ring& ring, int step, int lap) { filled(ring, step).wait(lap % 2u); }

  __device__ static void release() {
    fence_async_proxy();
    __syncwarp();
  }

 private:
  __device__ static Mbarrier& filled(Ring& ring, int step) {
    return reinterpret_cast<Mbarrier&>(ring.barriers[step]);
  }
};

#else

struct RingLoader {
  __device__ static void prepare(Ring&) {}

  __device__ static void start(Ring& ring, int step, const uint8_t* source, int bytes) {
    const int mine = lane_index() * sizeof(uint4);
    const uint32_t target = shared_address(ring.steps[step]) + mine;
#pragma unroll
    for (int offset = 0; offset < kStepBytes; offset += kWarpSize * sizeof(uint4)) {
      if (mine < bytes - offset) copy_async(target + offset, source + mine + offset);
    }
    commit_copies();
  }

  __device__ static void wait(Ring&, int, int) {
    wait_for_copies<kRingSteps - 1>();
    __syncwarp();
  }

  __device__ static void release() { __syncwarp(); }
};

#endif

class WeightStream {
 public:
  __device__ WeightStream(Ring& ring, const uint8_t* tiles, int blocks)
      : ring_(ring), source_(tiles), bytes_left_(blocks * kTileBytes) {
    RingLoader::prepare(ring);
#pragma unroll
    for (int step = 0; step < kRingSteps; ++step) load(step);
  }

  __device__ void wait_for_step() const { RingLoader::wait(ring_, step_, lap_); }

  __device__ PackedTile tile(int index) const {
    return PackedTile::from_shared(ring_.steps[step_] + index * kTileBytes);
  }

  // Once the step's tiles have been used.
  __device__ void advance() {
    RingLoader::release();
    load(step_);
    if (++step_ == kRingSteps) step_ = 0, ++lap_;
  }

 private:
  __device__ void load(int step) {
    RingLoader::start(ring_, step, source_, bytes_left_ < kStepBytes ? bytes_left_ : kStepBytes);
    source_ += kStepBytes;
    bytes_left_ -= kStepBytes;
  }

  Ring& ring_;
  const uint8_t* source_;
  int bytes_left_;
  int step_ = 0;
  int lap_ = 0;
};

}  // namespace archwheel::mxfp4_moe::direct
