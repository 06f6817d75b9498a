// What the GEMM kernels of the sorted path share: their queue of tasks, and their epilogue.
//
// One launch runs both projections. Blocks draw tasks in order, first every gate-up task and then
// every down task. A down task waits for the gate-up tasks of its batch, which running blocks
// already hold, so the wait always ends.
//
// Order: a strip's stores, a barrier, and one thread's release on `finished_strips`; then the
// drawing thread's acquire. The same chain puts the gate-up tasks' reads of a batch's tokens before
// the down tasks write their outputs there.
#pragma once

#include "mxfp4_moe/arithmetic.cuh"
#include "mxfp4_moe/sorted.h"

namespace archwheel::mxfp4_moe::sorted {

inline constexpr int kUnitGroups = kUnitSlots / kGroupTokens;
inline constexpr int kVectorBytes = sizeof(uint4);
inline constexpr int kVectorColumns = 8;
inline constexpr int kPanelVectors = kPanelColumns / kVectorColumns;
inline constexpr int kStripPanelBytes = kPanelBlocks * kTileBytes;

// Whatever the call's dtype: before its routing weight, an output may lie outside float16's range.
using ExpertOutput = Bfloat16;

// An MMA takes lane t's operands from word t of each 16-byte vector, and the weights give lane t
// the words 4t to 4t + 3 of a block. So inputs are stored with each block's 4 by 4 words
// transposed. Vectors are then swizzled by slot, as wgmma and ldmatrix need in shared memory.
__device__ inline int input_vector_offset(int slot, int vector) {
  return (vector ^ slot % kGroupTokens) * kVectorBytes;
}

// A batch times a few strips.
struct Task {
  int batch;
  int expert;
  int first_slot;
  int units;  // 0 when the queue is empty
  int first_strip;
  int is_down;

  __device__ Task uniform() const {
    return {warp_uniform(batch), warp_uniform(expert),      warp_uniform(first_slot),
            warp_uniform(units), warp_uniform(first_strip), warp_uniform(is_down)};
  }

  __device__ const Weights& weights(const Params& p) const { return is_down ? p.down : p.gate_up; }

  __device__ const uint8_t* inputs(const Work& work) const {
    return (is_down ? work.activations : work.tokens) +
           static_cast<int64_t>(first_slot) * kPanelRowBytes;
  }
};

// For one thread. Returns once the task's inputs are written.
template <int TaskStrips, bool RoundsApart = false>
__device__ inline Task draw_task(const Params& p, const Work& work) {
  int index = atomicAdd(&work.queue->next_task, 1);
  const int batch_count = __ldcg(&work.queue->batch_count);
  const int gate_up_tasks = batch_count * ceil_div(p.gate_up.strips, TaskStrips);
  Task task = {.is_down = index >= gate_up_tasks};
  if (task.is_down) index -= gate_up_tasks;
  const int batch_tasks = ceil_div(task.weights(p).strips, TaskStrips);
  task.batch = index / batch_tasks;
  if (task.batch >= batch_count) return task;

  const Batch batch = as<Batch>(__ldcg(reinterpret_cast<const int4*>(work.batches + task.batch)));
  task.expert = batch.expert;
  task.first_slot = batch.first_slot;
  task.units = batch.units;
  task.first_strip = index % batch_tasks * TaskStrips;
  if (task.is_down) {
    const Batch& progress = work.batches[task.batch];
    RoundsApart ? wait_until_equal(&progress.rounded_slots, task.units * kUnitSlots)
                : wait_until_equal(&progress.finished_strips, p.gate_up.strips);
  }
  return task;
}

// For one thread, after a barrier with those that stored the strips.
__device__ inline void announce_strips(const Work& work, const Task& task, int strips) {
  if (!task.is_down) add_release(&work.batches[task.batch].finished_strips, strips);
}

// Calls `run.operator()<Units>()`.
template <int MaxUnits, class Run>
__device__ __forceinline__ void with_units(int units, Run run) {
  if constexpr (MaxUnits > 1) {
    if (units < MaxUnits) return with_units<MaxUnits - 1>(units, run);
  }
  run.template operator()<MaxUnits>();
}

// Calls `visit(group, parity)` for each of the lane's tokens, as quad_sums() numbers them.
template <int Groups, class Visit>
__device__ __forceinline__ void for_each_token(const Task& task, Visit visit) {
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    if (group % kUnitGroups == 0 && group >= task.units * kUnitGroups) break;
#pragma unroll
    for (int parity = 0; parity < 2; ++parity) visit(group, parity);
  }
}

// A warp stores its strip: down results plainly, and gate-up results as the down projection's
// inputs.
template <class T, int Groups>
__device__ inline void store_strip(const Params& p, const Work& work, const Task& task, int strip,
                                   const StripTerms& strip_terms, const StripSums<Groups>& sums) {
  const int quad = lane_index() / 4;
  const int slot = task.first_slot + lane_index() % 4 * 2;
  const QuadTerms terms = strip_terms.quad(quad, task.weights(p).bias_dtype);
  const auto store_each = [&](auto store) {
    for_each_token<Groups>(task, [&](int group, int parity) {
      store((group * kGroupTokens + parity) * kPanelRowBytes, parity,
            terms.apply(quad_sums(sums, group, parity)));
    });
  };
  const int64_t slot_offset = static_cast<int64_t>(slot) * kPanelRowBytes;
  if (task.is_down) {
    uint8_t* target = work.tokens + strip / kPanelBlocks * work.panel_bytes + slot_offset +
                      (strip % kPanelBlocks * kStripQuads + quad) * sizeof(uint2);
    store_each([&](int offset, int, float4 rows) {
      *reinterpret_cast<uint2*>(target + offset) = pack_quad<ExpertOutput>(rows);
    });
  } else {
    constexpr int kPanelStrips = 2 * kPanelBlocks;
    const int word = strip % kPanelStrips * kStripQuads + quad;
    const int vector = word / 16 * 4 + word % 4;
    uint8_t* row = work.activations + strip / kPanelStrips * work.panel_bytes + slot_offset +
                   word / 4 % 4 * sizeof(uint32_t);
    uint8_t* const targets[] = {row + input_vector_offset(slot, vector),
                                row + input_vector_offset(slot + 1, vector)};
    store_each([&](int offset, int parity, float4 rows) {
      const float2 channels = activate(rows, p);
      *reinterpret_cast<uint32_t*>(targets[parity] + offset) = pack_pair<T>(channels.x, channels.y);
    });
  }
}

}  // namespace archwheel::mxfp4_moe::sorted
