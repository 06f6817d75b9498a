// The sorted path's GEMMs with wgmma. One warp draws tasks and fills a ring of stages with tensor
// and bulk copies. Each warp of two warpgroups decodes one strip into registers, as the A operand,
// while the wgmma of the block before is still running; the batch is the B operand, straight from
// shared memory. The main loop is compiled for each batch width.
//
// Order: `filled` puts a stage's copies and its task before their reads. A thread arrives at
// `drained` once the wgmma has ended that took its weights from registers, so no read is in flight,
// and the loader's proxy fence carries that order over to the next copies. Its global proxy fence
// does the same for the inputs that other blocks stored.
#include "common/launch.cuh"
#include "common/ptx_sm90a.cuh"
#include "mxfp4_moe/direct.h"
#include "mxfp4_moe/sorted_tasks.cuh"

namespace archwheel::mxfp4_moe::sm90a {

using namespace sorted;

constexpr int kWarpgroupStrips = kWarpgroupSize / kWarpSize;
constexpr int kMultiplyingThreads = kTaskStrips * kWarpSize;
constexpr int kThreads = kMultiplyingThreads + kWarpgroupSize;
constexpr int kMultiplyingRegisters = 232;
constexpr int kLoadingRegisters = 40;
constexpr int kBatchUnits = 10;
constexpr int kStages = 7;
constexpr int kTileWords = kTileBytes / sizeof(uint64_t);
constexpr int kStepBytes = 32;  // of a token, for one wgmma

struct alignas(1024) Stage {
  uint8_t tokens[kBatchUnits * kUnitBytes];
  uint8_t weights[kTaskStrips][kStripPanelBytes];
  Task task;  // set in a task's first stage
  Mbarrier filled;
  Mbarrier drained;
};

struct Shared {
  Stage stages[kStages];
};

// A box is one panel of a task's strips.
struct WeightMaps {
  TensorMap gate_up;
  TensorMap down;
};

// A position in the ring.
class Cursor {
 public:
  __device__ explicit Cursor(Shared& shared) : shared_(shared) {}

  __device__ Stage& stage() const { return shared_.stages[index_]; }
  __device__ void wait_until_filled() const { stage().filled.wait(parity_); }
  __device__ void wait_until_drained() const { stage().drained.wait(parity_ ^ 1); }

  __device__ void advance() {
    if (++index_ == kStages) index_ = 0, parity_ ^= 1;
  }

 private:
  Shared& shared_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// For one thread.
__device__ inline void load_tasks(const Params& p, const Work& work, const WeightMaps& maps,
                                  Shared& shared) {
  Cursor cursor(shared);
  while (true) {
    const Task task = draw_task(p, work);
    cursor.wait_until_drained();
    cursor.stage().task = task;
    if (task.units == 0) return cursor.stage().filled.arrive();
    fence_async_proxy_global();

    const TensorMap& map = task.is_down ? maps.down : maps.gate_up;
    const int strip_words = task.weights(p).blocks * kTileWords;
    const int token_bytes = task.units * kUnitBytes;
    const uint8_t* tokens = task.inputs(work);
#pragma unroll 1
    for (int word = 0; word < strip_words; word += kPanelBlocks * kTileWords) {
      cursor.wait_until_drained();
      fence_async_proxy();
      Stage& stage = cursor.stage();
      stage.filled.arrive_expecting(token_bytes + sizeof(stage.weights));
      copy_box(shared_address(stage.weights), map, {word, task.first_strip, task.expert},
               stage.filled);
      copy_bulk(shared_address(stage.tokens), tokens, token_bytes, stage.filled);
      tokens += work.panel_bytes;
      cursor.advance();
    }
  }
}

template <class T, int Groups>
__device__ __forceinline__ void multiply(StripSums<Groups>& sums, Cursor& cursor, int blocks,
                                         int warp) {
  const auto decode_block = [&](int block, Fragments& weights) {
    decode<T>(PackedTile::from_shared(cursor.stage().weights[warp] + block * kTileBytes), weights);
    pin_registers(weights[0]);
    pin_registers(weights[1]);
  };
  const auto start_block = [&](int block, const Fragments& weights) {
    const MatrixDescriptor tokens(shared_address(cursor.stage().tokens));
    fence_wgmma();
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const MatrixDescriptor columns = tokens.advanced((2 * block + step) * kStepBytes);
      wgmma<T>(sums[0], weights[0][step], columns);
      wgmma<T>(sums[1], weights[1][step], columns);
    }
    commit_wgmma();
  };
  const auto finish = [&](Stage& stage) {
    wait_for_wgmma<0>();
    pin_registers(sums[0]);
    pin_registers(sums[1]);
    stage.drained.arrive();
  };

  // Nothing runs from one round into the next, or the assembler would hold the operands of every
  // width at once, run out of registers and serialise. The other warpgroup fills the gap.
  Fragments even, odd;
  decode_block(0, even);
#pragma unroll 1
  for (; blocks >= kPanelBlocks; blocks -= kPanelBlocks) {
    Stage& stage = cursor.stage();
    start_block(0, even);
    decode_block(1, odd);
    start_block(1, odd);
    cursor.advance();
    wait_for_wgmma<1>();
    if (blocks > kPanelBlocks) {
      cursor.wait_until_filled();
      decode_block(0, even);
    }
    finish(stage);
  }
  if (blocks > 0) {
    start_block(0, even);
    finish(cursor.stage());
    cursor.advance();
  }
}

__device__ inline void skip(Cursor& cursor, int blocks) {
  for (int left = blocks; left > 0; left -= kPanelBlocks) {
    cursor.wait_until_filled();
    cursor.stage().drained.arrive();
    cursor.advance();
  }
}

template <class T>
__device__ __forceinline__ void multiply_tasks(const Params& p, const Work& work, Shared& shared,
                                               int warp) {
  Cursor cursor(shared);
  while (true) {
    cursor.wait_until_filled();
    const Task task = cursor.stage().task.uniform();
    if (task.units == 0) return;
    const Weights& weights = task.weights(p);
    const int strip = task.first_strip + warp;
    if (strip - warp % kWarpgroupStrips >= weights.strips) {
      skip(cursor, weights.blocks);
      continue;
    }
    const StripTerms terms(weights, task.expert, min(strip, weights.strips - 1));
    with_units<kBatchUnits>(task.units, [&]<int Units>() {
      StripSums<Units * kUnitGroups> sums = {};
      multiply<T>(sums, cursor, weights.blocks, warp);
      __builtin_assume(task.units == Units);
      if (strip < weights.strips) store_strip<T>(p, work, task, strip, terms, sums);
    });
    __syncwarp();
    if (lane_index() == 0 && strip < weights.strips) announce_strips(work, task, 1);
  }
}

template <class T>
__global__ __launch_bounds__(kThreads,
                             1) void gemm_kernel(const __grid_constant__ Params p, const Work work,
                                                 const __grid_constant__ WeightMaps maps) {
  extern __shared__ __align__(1024) uint8_t aligned_memory[];
  auto& shared = *reinterpret_cast<Shared*>(aligned_memory);
  if (threadIdx.x < kStages) {
    shared.stages[threadIdx.x].filled.init(1);
    shared.stages[threadIdx.x].drained.init(kMultiplyingThreads);
    fence_barrier_init();
  }
  __syncthreads();
  wait_for_previous_kernel();
  const int warp = warp_index();
  if (warp < kTaskStrips) {
    claim_registers<kMultiplyingRegisters>();
    multiply_tasks<T>(p, work, shared, warp);
  } else {
    release_registers<kLoadingRegisters>();
    if (warp == kTaskStrips && elect_one_lane()) load_tasks(p, work, maps, shared);
  }
}

TensorMap map_weights(const Weights& weights, int experts) {
  const int64_t strip_words = static_cast<int64_t>(weights.blocks) * kTileWords;
  return make_tensor_map(weights.tiles,
                         {{strip_words, 1, kPanelBlocks * kTileWords},
                          {weights.strips, strip_words, kTaskStrips},
                          {experts, weights.strips * strip_words, 1}},
                         BoxLayout::kPlain64Bit);
}

void run_sorted(const Params& p, Context& context) {
  const Work work = sort(p, kBatchUnits, context);
  const WeightMaps maps = {map_weights(p.gate_up, p.routing.experts),
                           map_weights(p.down, p.routing.experts)};
  const unsigned blocks = context.device().multiprocessors;
  with_dtype(p.dtype, [&]<class T>() {
    launch<gemm_kernel<T>, sizeof(Shared)>(context, {.grid = blocks, .block = kThreads}, p, work,
                                           maps);
  });
  combine(p, work, context);
}

void run(const Params& p, Context& context) {
  direct::suits(p) ? direct::run(p, context) : run_sorted(p, context);
}

}  // namespace archwheel::mxfp4_moe::sm90a
