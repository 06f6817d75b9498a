// Each lane copies the weights that it will itself multiply into a private ring in shared memory,
// so the main loop has no barrier and no bank conflict. tile.cuh has the arithmetic.
#include "common/launch.cuh"
#include "fused_a_gemm/tile.cuh"

namespace archwheel::fused_a_gemm::sm80 {

constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStages = 4;
constexpr int kTokenStepsAhead = 3;

template <class T, int Groups>
struct Shared {
  uint4 weights[kStages][2][2][kThreads];
  typename Tile<T, Groups>::WarpSums warp_sums;
};

template <class T, int Groups>
__global__ __launch_bounds__(kThreads) void gemm_kernel(const Params p) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<T, Groups>*>(memory);
  const T* row =
      static_cast<const T*>(p.weight) + (blockIdx.x * kRows + lane_row()) * p.weight_stride;

  const auto fetch = [&](int step) {
    const int column = step * kStepColumns + lane_column();
    if (column < p.k) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const int half = part % 2;
        const int lower = part / 2;
        copy_async(shared_address(&shared.weights[step % kStages][half][lower][threadIdx.x]),
                   row + lower * 8 * p.weight_stride + column + half * kHalfColumns);
      }
    }
    commit_copies();
  };

  wait_for_previous_kernel();
  allow_next_kernel();
  for (int step = 0; step < kStages; ++step) fetch(step);
  Tile<T, Groups> tile;
  tile.template for_each_step<kTokenStepsAhead>(p, [&](int step, const auto& tokens) {
    wait_for_copies<kStages - 1>();
    if (step * kStepColumns + lane_column() < p.k) {
      const auto& stage = shared.weights[step % kStages];
      tile.accumulate({{{stage[0][0][threadIdx.x], stage[0][1][threadIdx.x]},
                        {stage[1][0][threadIdx.x], stage[1][1][threadIdx.x]}}},
                      tokens);
    }
    fetch(step + kStages);
  });
  tile.store(p, shared.warp_sums);
}

void run(const Params& p, Context& context) {
  with_tile(p, [&]<class T, int Groups>() {
    launch<gemm_kernel<T, Groups>, sizeof(Shared<T, Groups>)>(
        context, {.grid = static_cast<unsigned>(p.n / kRows), .block = kThreads}, p);
  });
}

}  // namespace archwheel::fused_a_gemm::sm80
