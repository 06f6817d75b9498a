// Kernels of one fatbin that fare differently on SM 8.6.
#include <cassert>

namespace toy {

__global__ void everywhere_kernel(int* out) { *out = 1; }

__global__ void checker_kernel(const int* in) { assert(*in != 0); }

#if __CUDA_ARCH__ != 860
__global__ void left_out_kernel(int* out) { *out = 2; }
#endif

__global__ void hollow_kernel(int* out) {
#if __CUDA_ARCH__ >= 900
  *out = 3;
#endif
}

__global__ void cut_short_kernel(int* out) {
  if (*out < 0) return;
#if __CUDA_ARCH__ >= 900
  *out = 4;
#else
  assert(false);
#endif
}

}  // namespace toy

// As in CUB, which launches nothing of the kind but asks the runtime about it.
namespace cub {
template <class T>
__global__ void EmptyKernel() {}
}  // namespace cub

void launch_everywhere(int* out) {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, cub::EmptyKernel<void>);
  toy::checker_kernel<<<1, 1>>>(out);
  toy::everywhere_kernel<<<1, 1>>>(out);
}
void launch_left_out(int* out) {
#if __CUDA_ARCH__ != 860
  toy::left_out_kernel<<<1, 1>>>(out);
#endif
}
void launch_hollow(int* out) { toy::hollow_kernel<<<1, 1>>>(out); }
void launch_cut_short(int* out) { toy::cut_short_kernel<<<1, 1>>>(out); }
