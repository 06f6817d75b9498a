// The one variant of our test op, launched through the real launch path. FAULT plants a fault.
#include "common/launch.cuh"

enum Fault { kNone, kStub, kStaticShared, kDirectLaunch };
constexpr int kSharedBytes = 64 * 1024;

extern "C" __global__ void fill_kernel(int* out) {
#if __CUDA_ARCH__ == 1210 || __CUDA_ARCH__ == 900
  if constexpr (FAULT == kStub) __trap();
#endif
  if constexpr (FAULT == kStaticShared) {
    __shared__ int more[10 * 1024];
    more[threadIdx.x] = *out;
    __syncthreads();
    *out = more[*out];
  }
  extern __shared__ int values[];
  out[threadIdx.x] = values[threadIdx.x];
}

void run_sm80(int* const& out, archwheel::Context& context) {
  if constexpr (FAULT == kDirectLaunch) {
    fill_kernel<<<1, 1, kSharedBytes>>>(out);
  } else {
    archwheel::launch<fill_kernel, kSharedBytes>(context, {1, 1}, out);
  }
}
