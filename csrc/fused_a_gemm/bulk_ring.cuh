// The kernel of SM 9.0 and later. One extra thread fills the ring, with one tensor copy of the
// weights and one of x per stage; what lies past M or K arrives as zeros. tile.cuh has the
// arithmetic.
//
// Order: `filled` puts a stage's copies before its reads. The reads come before the next copies by
// each reader's proxy fence and then `drained`; without the fence, a copy overtakes ldmatrix.
#pragma once

#include "common/launch.cuh"
#include "common/ptx_sm90.cuh"
#include "fused_a_gemm/tile.cuh"

namespace archwheel::fused_a_gemm {

inline constexpr int kRingThreads = (kWarps + 1) * kWarpSize;

template <int Groups, int Kib>
struct Ring {
  static constexpr int kStages = Kib * 1024 / sizeof(Stage<Groups>);
  Stage<Groups> stages[kStages];
  Mbarrier filled[kStages];
  Mbarrier drained[kStages];
};

// Both are [chunks, rows, 64].
struct Operands {
  TensorMap weight;
  TensorMap x;
};

// Keeps memory busy while the previous kernel ends and this one sets up. The data comes only as
// far as L2, because the previous kernel may yet write it.
template <class T>
__device__ void prefetch_operands(const Params& p, int steps) {
  constexpr int kWeightThreads = kRows * kWarps;
  if (threadIdx.x < kWeightThreads) {
    const int row = blockIdx.x * kRows + threadIdx.x / kWarps;
    const int end = min(p.k, steps * kStepColumns);
    for (int column = threadIdx.x % kWarps * kChunkColumns; column < end; column += kStepColumns) {
      prefetch_l2(static_cast<const T*>(p.weight) + row * p.weight_stride + column);
    }
  } else if (const int token = threadIdx.x - kWeightThreads; token < p.m) {
    const int64_t column = int64_t{blockIdx.x} * kChunkColumns;
    if (column < p.k) prefetch_l2(static_cast<const T*>(p.x) + token * p.x_stride + column);
  }
}

template <int Groups, int Kib>
__device__ void fill_ring(Ring<Groups, Kib>& ring, const Operands& operands, int steps) {
  constexpr int kStages = Ring<Groups, Kib>::kStages;
  const int row = blockIdx.x * kRows;
  const uint64_t read_once = read_once_policy();
  wait_for_previous_kernel();
  for (int step = 0; step < steps; ++step) {
    const int slot = step % kStages;
    Stage<Groups>& stage = ring.stages[slot];
    if (step >= kStages) ring.drained[slot].wait((step / kStages - 1) % 2);
    ring.filled[slot].arrive_expecting(sizeof(stage));
    copy_box(shared_address(stage.weights), operands.weight, {0, row, step * kWarps},
             ring.filled[slot], read_once);
    copy_box(shared_address(stage.tokens), operands.x, {0, 0, step * kWarps}, ring.filled[slot]);
  }
}

template <class T, int Groups, int Kib>
__global__ __launch_bounds__(kRingThreads) void ring_kernel(
    const Params p, const __grid_constant__ Operands operands, int prefetched_steps) {
  constexpr int kStages = Ring<Groups, Kib>::kStages;
  extern __shared__ __align__(1024) uint4 memory[];
  auto& ring = *reinterpret_cast<Ring<Groups, Kib>*>(memory);
  const int steps = ceil_div(p.k, kStepColumns);
  prefetch_operands<T>(p, prefetched_steps);
  const bool fills = threadIdx.x == kWarps * kWarpSize;
  if (fills) {
    prefetch_tensor_map(operands.weight);
    prefetch_tensor_map(operands.x);
    for (int slot = 0; slot < kStages; ++slot) {
      ring.filled[slot].init(1);
      ring.drained[slot].init(kWarps * kWarpSize);
    }
    fence_barrier_init();
  }
  __syncthreads();
  if (fills) fill_ring(ring, operands, steps);
  if (threadIdx.x >= kWarps * kWarpSize) return;

  wait_for_previous_kernel();
  // Once the last copies are under way. Any sooner, and the next kernel's blocks would crowd onto
  // the SMs that have room, and their prefetches compete with this kernel's loads.
  const int next_kernel_step = steps > kStages ? steps - kStages + 1 : 0;
  Tile<T, Groups> tile(p);
  for (int step = 0; step < steps; ++step) {
    if (step == next_kernel_step) allow_next_kernel();
    const int slot = step % kStages;
    ring.filled[slot].wait(step / kStages % 2);
    tile.accumulate(ring.stages[slot]);
    fence_async_proxy();
    ring.drained[slot].arrive();
  }
  tile.store(p, ring.stages[0]);
}

inline bool suits_tensor_copies(const Params& p) {
  return p.k > 0 && fits_tensor_map(p.n, p.weight_stride) && fits_tensor_map(p.m, p.x_stride);
}

template <int Kib>
void launch_ring(const Params& p, Context& context, int prefetched_steps) {
  const auto describe = [&](const void* data, TensorAxis rows) {
    return make_tensor_map(
        data,
        {{kChunkColumns, 1, kChunkColumns}, rows, {p.k / kChunkColumns, kChunkColumns, kWarps}});
  };
  with_tile(p, [&]<class T, int Groups>() {
    const Operands operands = {describe(p.weight, {p.n, p.weight_stride, kRows}),
                               describe(p.x, {p.m, p.x_stride, Groups * kTokensPerGroup})};
    launch<ring_kernel<T, Groups, Kib>, sizeof(Ring<Groups, Kib>)>(
        context, {.grid = static_cast<unsigned>(p.n / kRows), .block = kRingThreads}, p, operands,
        prefetched_steps);
  });
}

}  // namespace archwheel::fused_a_gemm
