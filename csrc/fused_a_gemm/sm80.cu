// Each warp copies the chunks that it will itself multiply, so the main loop has no block-wide
// barrier. tile.cuh has the arithmetic.
//
// Order: a lane waits for its own copies, and a warp barrier shows them to the other lanes. A
// second one puts the reads before the next copies. cp.async is in the generic proxy, so no fence
// is needed.
#include "common/launch.cuh"
#include "fused_a_gemm/tile.cuh"

namespace archwheel::fused_a_gemm::sm80 {

constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRingBytes = 96 * 1024;
constexpr int kHalfRingBytes = kRingBytes / 2;

// Rows from `rows` on are left as they are: a token's column of the product depends on no other.
template <class T, int Rows>
__device__ void copy_chunk(Chunk<Rows>& chunk, const T* source, int64_t stride, int rows) {
  const int lane = lane_index();
  const int unit = lane % kUnitsPerRow;
#pragma unroll
  for (int first = 0; first < Rows; first += kWarpSize / kUnitsPerRow) {
    const int row = first + lane / kUnitsPerRow;
    if (row < rows)
      copy_async(chunk.address(row, unit), source + row * stride + unit * kUnitColumns);
  }
}

template <class T, int Groups, int RingBytes>
__global__ __launch_bounds__(kThreads) void gemm_kernel(const Params p) {
  constexpr int kStages = RingBytes / sizeof(Stage<Groups>);
  extern __shared__ __align__(1024) uint4 memory[];
  auto* ring = reinterpret_cast<Stage<Groups>*>(memory);
  const int warp = threadIdx.x / kWarpSize;
  const int steps = ceil_div(p.k / kChunkColumns - warp, kWarps);
  const T* weight = static_cast<const T*>(p.weight) + blockIdx.x * kRows * p.weight_stride;

  const auto fetch = [&](int step) {
    if (step < steps) {
      const int column = step * kStepColumns + warp * kChunkColumns;
      Stage<Groups>& stage = ring[step % kStages];
      copy_chunk(stage.weights[warp], weight + column, p.weight_stride, kRows);
      copy_chunk(stage.tokens[warp], static_cast<const T*>(p.x) + column, p.x_stride, p.m);
    }
    commit_copies();
  };

  wait_for_previous_kernel();
  allow_next_kernel();
#pragma unroll
  for (int step = 0; step < kStages; ++step) fetch(step);
  Tile<T, Groups> tile(p);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    tile.accumulate(ring[step % kStages]);
    __syncwarp();
    fetch(step + kStages);
  }
  tile.store(p, ring[0]);
}

void run(const Params& p, Context& context) {
  const LaunchShape shape = {.grid = static_cast<unsigned>(p.n / kRows), .block = kThreads};
  with_tile(p, [&]<class T, int Groups>() {
    needs_smaller_ring(p, context, kRingBytes)
        ? launch<gemm_kernel<T, 1, kHalfRingBytes>, kHalfRingBytes>(context, shape, p)
        : launch<gemm_kernel<T, Groups, kRingBytes>, kRingBytes>(context, shape, p);
  });
}

}  // namespace archwheel::fused_a_gemm::sm80
