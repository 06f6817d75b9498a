#include "launchers.h"

__global__ void hopper_kernel(int* out) {
  asm volatile("wgmma.fence.sync.aligned;");  // Plain sm_90 refuses this.
  if (out) *out = 90;
}

int sample::pick_sm90a() {
  hopper_kernel<<<1, 1>>>(nullptr);
  return FIRST + SECOND;
}
