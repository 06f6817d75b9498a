// One extra warp streams the block's 16 weight rows into a ring of stages with bulk copies, a lane
// per row; the other warps multiply (tile.cuh). While the previous kernel is still finishing, the
// start of each row is prefetched into L2, so memory stays busy across the boundary.
//
// The ring fits in 99 KiB: that serves SM 12.x, and on larger SMs it leaves room for the next
// kernel's block to start beside this one.
#include "common/launch.cuh"
#include "common/ptx_sm90.cuh"
#include "fused_a_gemm/tile.cuh"

namespace archwheel::fused_a_gemm::sm90 {

constexpr int kThreads = (kWarps + 1) * kWarpSize;
constexpr int kStages = 5;
constexpr int kTokenStepsAhead = 3;
constexpr int kPrefetchColumns = kStages * kStepColumns;
// Neighbouring rows land in opposite halves of the banks.
constexpr int kPaddedColumns = kStepColumns + kHalfColumns;

template <class T, int Groups>
struct Shared {
  T weights[kStages][kRows][kPaddedColumns];
  typename Tile<T, Groups>::WarpSums warp_sums;
  Mbarrier filled[kStages];
  Mbarrier drained[kStages];
};

template <class T, int Groups>
__device__ void stream_weights(const Params& p, Shared<T, Groups>& shared) {
  const int lane = threadIdx.x % kWarpSize;
  const T* row = static_cast<const T*>(p.weight) + (blockIdx.x * kRows + lane) * p.weight_stride;
  if (lane < kRows && p.k > 0) prefetch_bulk(row, min(p.k, kPrefetchColumns) * sizeof(T));
  wait_for_previous_kernel();
  for (int step = 0; step * kStepColumns < p.k; ++step) {
    const int stage = step % kStages;
    const int bytes = min(kStepColumns, p.k - step * kStepColumns) * sizeof(T);
    if (step >= kStages) shared.drained[stage].wait((step / kStages - 1) % 2);
    if (lane == 0) shared.filled[stage].arrive_expecting(kRows * bytes);
    __syncwarp();
    if (lane < kRows) {
      copy_bulk(shared_address(shared.weights[stage][lane]), row + step * kStepColumns, bytes,
                shared.filled[stage]);
    }
  }
}

template <class T, int Groups>
__global__ __launch_bounds__(kThreads, 2) void gemm_kernel(const Params p) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<T, Groups>*>(memory);
  if (threadIdx.x < kStages) {
    shared.filled[threadIdx.x].init(1);
    shared.drained[threadIdx.x].init(kWarps * kWarpSize);
    fence_barrier_init();
  }
  __syncthreads();
  if (threadIdx.x >= kWarps * kWarpSize) {
    stream_weights(p, shared);
    return;
  }

  wait_for_previous_kernel();
  allow_next_kernel();
  Tile<T, Groups> tile;
  tile.template for_each_step<kTokenStepsAhead>(p, [&](int step, const auto& tokens) {
    const int stage = step % kStages;
    shared.filled[stage].wait(step / kStages % 2);
    if (step * kStepColumns + lane_column() < p.k) {
      const auto part = [&](int half, int lower) {
        return *reinterpret_cast<const uint4*>(
            &shared.weights[stage][lane_row() + lower * 8][lane_column() + half * kHalfColumns]);
      };
      tile.accumulate({{{part(0, 0), part(0, 1)}, {part(1, 0), part(1, 1)}}}, tokens);
    }
    shared.drained[stage].arrive();
  });
  tile.store(p, shared.warp_sums);
}

void run(const Params& p, Context& context) {
  with_tile(p, [&]<class T, int Groups>() {
    launch<gemm_kernel<T, Groups>, sizeof(Shared<T, Groups>)>(
        context, {.grid = static_cast<unsigned>(p.n / kRows), .block = kThreads}, p);
  });
}

}  // namespace archwheel::fused_a_gemm::sm90
