// Waits for a word to be 0, which it is, and then to be 1, which it never will be.
#include <cstdio>

#include "common/ptx.cuh"

__device__ int word;

__global__ void wait_kernel(int value) { archwheel::wait_until_equal<1000>(&word, value); }

int main() {
  for (int value : {0, 1}) {
    wait_kernel<<<1, 1>>>(value);
    std::puts(cudaGetErrorName(cudaDeviceSynchronize()));
  }
}
