#include <archwheel/launch.cuh>

#include "launchers.h"

__device__ int picked;

__global__ void recorded_kernel(int value) { picked = value; }

int sample::pick_sm80() {
  archwheel::launch<recorded_kernel, 64 * 1024>(nullptr, {1, 1}, 80);
  return 80;
}
