// The sorted path's GEMMs with mma.sync. Each of a block's four warps multiplies two strips by the
// whole batch, so a weight is decoded once and a token fragment feeds eight MMAs. The main loop is
// compiled for each batch width. Weights and tokens arrive through a ring of cp.async stages.
//
// Order: each thread waits for its own copies. One block barrier then shows that stage to all, and
// puts the reads of the stage before it ahead of the copies that replace it.
//
// The arithmetic is a class, Math, with:
//   kUnitInputBytes    how much of a unit's place in a panel its inputs fill
//   multiply_block()   adds a block of a stage to a warp's sums
//   store()            stores a warp's strips
#pragma once

#include "common/launch.cuh"
#include "mxfp4_moe/sorted_tasks.cuh"

namespace archwheel::mxfp4_moe::mma_gemm {

using namespace sorted;

inline constexpr int kTaskStrips = 8;
inline constexpr int kWarpStrips = 2;
inline constexpr int kThreads = kTaskStrips / kWarpStrips * kWarpSize;
inline constexpr int kBlocksPerSm = 2;
inline constexpr int kBatchUnits = 5;
// Two blocks fit an SM with 100 KiB.
inline constexpr int kRingBytes = 48 * 1024;

// The weights go first, so that no width needs registers for offsets of its own.
template <int Units, int UnitBytes>
struct Stage {
  uint8_t weights[kTaskStrips][kStripPanelBytes];
  uint8_t tokens[Units][UnitBytes];
};

// A narrow batch gets more stages, and needs them: it spends less time on each.
struct Shared {
  uint8_t ring[kRingBytes];
  Task task;
};

using WarpSums = StripSums<kBatchUnits * kUnitGroups>[kWarpStrips];

// Copies a task's panels to the ring, one for each call.
class Loader {
 public:
  __device__ Loader(const Params& p, const Work& work, const Task& task)
      : tokens_(task.inputs(work) + threadIdx.x * kVectorBytes), panel_bytes_(work.panel_bytes) {
    const Weights& weights = task.weights(p);
    const int strip = task.first_strip + threadIdx.x / kStripThreads;
    weights_ = strip_tiles(weights, task.expert, strip) + offset_in_strip();
    bytes_left_ = weights.blocks * kTileBytes;
    has_strip_ = strip < weights.strips;
  }

  template <int Units, int UnitBytes>
  __device__ void load_next(Stage<Units, UnitBytes>& stage) {
    static_assert(kThreads * kVectorBytes == kUnitBytes);
    if (bytes_left_ > 0) {
      const uint32_t tokens = shared_address(stage.tokens) + threadIdx.x * kVectorBytes;
#pragma unroll
      for (int unit = 0; unit < Units; ++unit) {
        if (UnitBytes < kUnitBytes && threadIdx.x * kVectorBytes >= UnitBytes) continue;
        copy_async(tokens + unit * UnitBytes, tokens_ + unit * kUnitBytes);
      }
      const uint32_t weights =
          shared_address(stage.weights[threadIdx.x / kStripThreads]) + offset_in_strip();
      const int end = has_strip_ ? min(bytes_left_, kStripPanelBytes) - offset_in_strip() : 0;
#pragma unroll
      for (int offset = 0; offset < kStripPanelBytes; offset += kStripThreads * kVectorBytes) {
        if (offset < end) copy_async(weights + offset, weights_ + offset);
      }
    }
    commit_copies();
    tokens_ += panel_bytes_;
    weights_ += kStripPanelBytes;
    bytes_left_ -= kStripPanelBytes;
  }

 private:
  static constexpr int kStripThreads = kThreads / kTaskStrips;

  __device__ static int offset_in_strip() { return threadIdx.x % kStripThreads * kVectorBytes; }

  const uint8_t* tokens_;
  const uint8_t* weights_;
  int64_t panel_bytes_;
  int bytes_left_;
  bool has_strip_;
};

template <class Math, int Units>
__device__ __forceinline__ void multiply(WarpSums& sums, Loader& loader, Shared& shared, int blocks,
                                         int warp, bool has_strips) {
  using Panel = Stage<Units, Math::kUnitInputBytes>;
  constexpr int kStages = kRingBytes / sizeof(Panel);
  auto* stages = reinterpret_cast<Panel*>(shared.ring);
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) loader.load_next(stages[stage]);
#pragma unroll 1
  for (unsigned panel = 0; panel * kPanelBlocks < blocks; ++panel) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    loader.load_next(stages[(panel + kStages - 1) % kStages]);
    if (!has_strips) continue;
    const Panel& stage = stages[panel % kStages];
    Math::multiply_block(sums, stage, warp, 0);
    if (panel * kPanelBlocks + 1 < blocks) Math::multiply_block(sums, stage, warp, 1);
  }
}

template <class Math>
__global__ __launch_bounds__(kThreads,
                             kBlocksPerSm) void gemm_kernel(const __grid_constant__ Params p,
                                                            const Work work) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = warp_index();
  wait_for_previous_kernel();
  while (true) {
    if (threadIdx.x == 0) shared.task = draw_task<kTaskStrips>(p, work);
    __syncthreads();
    const Task& task = shared.task;
    if (task.units == 0) return;
    const Weights& weights = task.weights(p);
    const int strip = task.first_strip + warp * kWarpStrips;
    Loader loader(p, work, task);
    WarpSums sums = {};
    with_units<kBatchUnits>(task.units, [&]<int Units>() {
      multiply<Math, Units>(sums, loader, shared, weights.blocks, warp, strip < weights.strips);
    });
    // Loaded only now, because SM 10.0 and later have no registers to spare in the main loop.
    const StripTerms terms[kWarpStrips] = {
        {weights, task.expert, min(strip, weights.strips - 1)},
        {weights, task.expert, min(strip + 1, weights.strips - 1)}};
    Math::store(p, work, task, strip, terms, sums);
    __syncthreads();
    if (threadIdx.x == 0) {
      announce_strips(work, task, min(kTaskStrips, weights.strips - task.first_strip));
    }
  }
}

template <class Math>
void launch_gemm(const Params& p, const Work& work, const Context& context) {
  const unsigned blocks = kBlocksPerSm * context.device().multiprocessors;
  launch<gemm_kernel<Math>, sizeof(Shared)>(context, {.grid = blocks, .block = kThreads}, p, work);
}

}  // namespace archwheel::mxfp4_moe::mma_gemm
