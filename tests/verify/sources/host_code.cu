// Ops whose kernels alone do not tell whether they work. Below SM 9.0, `newer` kernels are empty.
#include <stdexcept>

#define KERNEL(name) \
  __global__ void name(int* x) { x[threadIdx.x] += __LINE__; }
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define NEWER_KERNEL KERNEL
#else
#define NEWER_KERNEL(name) \
  __global__ void name(int*) {}
#endif
#define RUN(kernel) kernel<<<1, 32>>>(x)

KERNEL(clear)
KERNEL(portable)
KERNEL(reduce_splits)
KERNEL(staged)
KERNEL(staged_by_config)
KERNEL(staged_as_needed)
NEWER_KERNEL(newer)
NEWER_KERNEL(newer_too)
NEWER_KERNEL(tiled_gemm)

constexpr int kLarge = 193 * 1024;
#define ALLOW_LARGE(kernel) \
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kLarge)

void launch_helper_first(int* x, int) { RUN(clear), RUN(newer); }

void launch_helper_last(int* x, int n) {
  if (n == 0) return;
  n % 2 ? RUN(newer) : RUN(newer_too);
  RUN(clear);
}

void launch_picks(int* x, int n) { RUN(clear), n ? RUN(newer) : RUN(portable); }

void launch_picks_by_pointer(int* x, int n) { RUN((n ? newer : portable)); }

void launch_optional_step(int* x, int n) {
  RUN(portable);
  if (n) RUN(newer);
}

void launch_only_reduces(int* x, int n) {
  if (n & 1) RUN(tiled_gemm);
  if (n & 2) RUN(reduce_splits);
}

void launch_falls_back(int* x, int n) { n ? RUN(tiled_gemm) : RUN(portable), RUN(reduce_splits); }

__attribute__((noinline)) void launch_throws(int*, int) { throw std::runtime_error("not built"); }

void launch_checks(int* x, int n) {
  if (n < 0) launch_throws(x, n);
}

void launch_catches(int* x, int n) {
  try {
    launch_throws(x, n);
  } catch (const std::exception&) {
    *x = n;
  }
}

void launch_large(int* x, int) {
  ALLOW_LARGE(staged);
  staged<<<1, 32, kLarge>>>(x);
}

void launch_large_by_config(int* x, int) {
  static const auto once = ALLOW_LARGE(staged_by_config);
  cudaLaunchConfig_t config{1, 32, kLarge};
  if (once == cudaSuccess) cudaLaunchKernelEx(&config, staged_by_config, x);
}

void launch_large_or_small(int* x, int n) { n ? launch_large(x, n) : RUN(portable); }

void launch_large_if_needed(int* x, int n) {
  if (n > 99 * 1024) ALLOW_LARGE(staged_as_needed);
  staged_as_needed<<<1, 32, n>>>(x);
}
