// The sorted path's GEMMs with wgmma. One warp draws tasks and fills a ring of stages with tensor
// and bulk copies. Each warp of two warpgroups decodes its rows into registers, as the A operand;
// the batch is the B operand, straight from shared memory. The main loop is compiled for each
// batch width.
//
// Order: `filled` puts a stage's copies and its task before their reads. A thread arrives at
// `drained` once the wgmma has ended that took its weights from registers, so no read is in flight,
// and the loader's proxy fence carries that order over to the next copies. Its global proxy fence
// does the same for the inputs that other blocks stored.
//
// The arithmetic is a class, Math, with:
//   kBatchUnits, kStages   the widest batch, and the length of the ring
//   kTaskStrips            8 for a warp on each strip, or 4 for two
//   kStagePanels           the panels of weights that go with one row of 128 bytes of a token
//   WarpShared             what each warp keeps in shared memory
//   run_strip()            multiplies and stores a warp's rows
//   kRoundsApart           whether the loader's three idle neighbours run round_activations()
#pragma once

#include "common/launch.cuh"
#include "common/ptx_sm90a.cuh"
#include "mxfp4_moe/sorted_tasks.cuh"

namespace archwheel::mxfp4_moe::wgmma_gemm {

using namespace sorted;

inline constexpr int kWarpgroupWarps = kWarpgroupSize / kWarpSize;
inline constexpr int kMultiplyingWarps = 2 * kWarpgroupWarps;
inline constexpr int kMultiplyingThreads = kMultiplyingWarps * kWarpSize;
inline constexpr int kThreads = kMultiplyingThreads + kWarpgroupSize;
inline constexpr int kMultiplyingRegisters = 232;
inline constexpr int kLoadingRegisters = 40;
inline constexpr int kTileWords = kTileBytes / sizeof(uint64_t);
inline constexpr int kPanelWords = kPanelBlocks * kTileWords;
inline constexpr int kStepBytes = 32;  // of a token, for one wgmma

template <class Math>
struct alignas(1024) Stage {
  uint8_t tokens[Math::kBatchUnits * kUnitBytes];
  uint8_t weights[Math::kStagePanels][Math::kTaskStrips][kStripPanelBytes];
  Task task;  // set in a task's first stage
  Mbarrier filled;
  Mbarrier drained;
};

template <class Math>
struct Shared {
  Stage<Math> stages[Math::kStages];
  typename Math::WarpShared warps[kMultiplyingWarps];
};

// A box is one panel of a task's strips.
struct WeightMaps {
  TensorMap gate_up;
  TensorMap down;
};

// A position in the ring.
template <class Math>
class Cursor {
 public:
  __device__ explicit Cursor(Shared<Math>& shared) : shared_(shared) {}

  __device__ Shared<Math>& shared() const { return shared_; }
  __device__ Stage<Math>& stage() const { return shared_.stages[index_]; }
  __device__ void wait_until_filled() const { stage().filled.wait(parity_); }
  __device__ void wait_until_drained() const { stage().drained.wait(parity_ ^ 1); }

  __device__ void advance() {
    if (++index_ == Math::kStages) index_ = 0, parity_ ^= 1;
  }

 private:
  Shared<Math>& shared_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// For one thread.
template <class Math>
__device__ inline void load_tasks(const Params& p, const Work& work, const WeightMaps& maps,
                                  Shared<Math>& shared) {
  Cursor cursor(shared);
  while (true) {
    const Task task = draw_task<Math::kTaskStrips, Math::kRoundsApart>(p, work);
    cursor.wait_until_drained();
    cursor.stage().task = task;
    if (task.units == 0) return cursor.stage().filled.arrive();
    fence_async_proxy_global();

    const TensorMap& map = task.is_down ? maps.down : maps.gate_up;
    const int strip_words = task.weights(p).blocks * kTileWords;
    const int token_bytes = task.units * kUnitBytes;
    const uint8_t* tokens = task.inputs(work);
#pragma unroll 1
    for (int word = 0; word < strip_words; word += Math::kStagePanels * kPanelWords) {
      cursor.wait_until_drained();
      fence_async_proxy();
      Stage<Math>& stage = cursor.stage();
      stage.filled.arrive_expecting(token_bytes + sizeof(stage.weights));
#pragma unroll
      for (int panel = 0; panel < Math::kStagePanels; ++panel) {
        copy_box(shared_address(stage.weights[panel]), map,
                 {word + panel * kPanelWords, task.first_strip, task.expert}, stage.filled);
      }
      copy_bulk(shared_address(stage.tokens), tokens, token_bytes, stage.filled);
      tokens += Math::kStagePanels * work.panel_bytes;
      cursor.advance();
    }
  }
}

template <class Math>
__device__ inline void skip(Cursor<Math>& cursor, int blocks) {
  for (int left = blocks; left > 0; left -= Math::kStagePanels * kPanelBlocks) {
    cursor.wait_until_filled();
    cursor.stage().drained.arrive();
    cursor.advance();
  }
}

template <class Math>
__device__ __forceinline__ void multiply_tasks(const Params& p, const Work& work,
                                               Shared<Math>& shared, int warp) {
  Cursor cursor(shared);
  while (true) {
    cursor.wait_until_filled();
    const Task task = cursor.stage().task.uniform();
    if (task.units == 0) return;
    const Weights& weights = task.weights(p);
    const auto strip_of = [&](int warp) {
      return task.first_strip + warp / (kMultiplyingWarps / Math::kTaskStrips);
    };
    const int strip = strip_of(warp);
    if (strip_of(warp - warp % kWarpgroupWarps) >= weights.strips) {
      skip(cursor, weights.blocks);
      continue;
    }
    Math::run_strip(p, work, task, cursor, warp);
    __syncwarp();
    if (lane_index() == 0 && strip < weights.strips) announce_strips(work, task, 1);
    __syncwarp();  // without it, the assembler keeps no address in uniform registers
  }
}

template <class Math>
__global__ __launch_bounds__(kThreads,
                             1) void gemm_kernel(const __grid_constant__ Params p, const Work work,
                                                 const __grid_constant__ WeightMaps maps) {
  extern __shared__ __align__(1024) uint8_t aligned_memory[];
  auto& shared = *reinterpret_cast<Shared<Math>*>(aligned_memory);
  if (threadIdx.x < Math::kStages) {
    shared.stages[threadIdx.x].filled.init(1);
    shared.stages[threadIdx.x].drained.init(kMultiplyingThreads);
    fence_barrier_init();
  }
  __syncthreads();
  wait_for_previous_kernel();
  const int warp = warp_index();
  if (warp < kMultiplyingWarps) {
    claim_registers<kMultiplyingRegisters>();
    multiply_tasks(p, work, shared, warp);
  } else {
    release_registers<kLoadingRegisters>();
    if (warp == kMultiplyingWarps && elect_one_lane()) load_tasks(p, work, maps, shared);
    if constexpr (Math::kRoundsApart) {
      if (warp > kMultiplyingWarps) Math::round_activations(p, work);
    }
  }
}

inline TensorMap map_weights(const Weights& weights, int experts, int task_strips) {
  const int64_t strip_words = static_cast<int64_t>(weights.blocks) * kTileWords;
  return make_tensor_map(weights.tiles,
                         {{strip_words, 1, kPanelWords},
                          {weights.strips, strip_words, task_strips},
                          {experts, weights.strips * strip_words, 1}},
                         BoxLayout::kPlain64Bit);
}

template <class Math>
void launch_gemm(const Params& p, const Work& work, const Context& context) {
  const WeightMaps maps = {map_weights(p.gate_up, p.routing.experts, Math::kTaskStrips),
                           map_weights(p.down, p.routing.experts, Math::kTaskStrips)};
  const unsigned blocks = context.device().multiprocessors;
  launch<gemm_kernel<Math>, sizeof(Shared<Math>)>(context, {.grid = blocks, .block = kThreads}, p,
                                                  work, maps);
}

}  // namespace archwheel::mxfp4_moe::wgmma_gemm
