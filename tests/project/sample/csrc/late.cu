#include "launchers.h"

__global__ void late_kernel(int* out) {
  if (out) *out = __clusterSizeInBlocks();
}

int sample::late() {
  const cudaLaunchConfig_t config = {1, 1};
  cudaLaunchKernelEx(&config, late_kernel, nullptr);
  return 1;
}
