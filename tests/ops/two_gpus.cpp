// csrc's Context under the real torch, on two pretend GPUs of which only the second was ever used.
// A program's own definitions of the runtime's functions take the place of libcudart's.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <cstdlib>

#include "common/context.h"

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*)(DeviceIndex));
}

static int current_gpu = 0;
static bool was_used[2] = {};
static int last_allocating_gpu = -1;

cudaError_t cudaGetDeviceCount(int* count) { return *count = 2, cudaSuccess; }
cudaError_t cudaGetDevice(int* gpu) { return *gpu = current_gpu, cudaSuccess; }
cudaError_t cudaSetDevice(int gpu) { return was_used[current_gpu = gpu] = true, cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = 9, cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* all, int) { return *all = {}, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -1, cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = 0, cudaSuccess; }
cudaError_t cudaFree(void*) { return cudaSuccess; }
cudaError_t cudaMalloc(void** block, size_t bytes) {
  if (bytes > size_t{1} << 32) return cudaErrorMemoryAllocation;
  last_allocating_gpu = current_gpu;
  return *block = std::aligned_alloc(512, bytes), cudaSuccess;
}

int main() {
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex gpu) { return was_used[gpu]; });
  c10::cuda::CUDACachingAllocator::init(2);
  static_cast<void>(c10::cuda::CUDAGuard(1));  // as making a tensor there does
  {
    archwheel::Context context(1);
    context.scratch(1 << 20);
    std::printf("scratch on %d, launches on %d\n", last_allocating_gpu, current_gpu);
    try {
      context.scratch(size_t{1} << 40);
    } catch (const std::runtime_error& error) {
      std::puts(error.what());
    }
  }
  std::printf("torch is back on %d\n", c10::cuda::current_device());
}
