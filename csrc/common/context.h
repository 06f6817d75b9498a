// What a variant needs from torch and the device, behind an interface with no torch headers, so
// that nvcc never has to parse them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <vector>

namespace archwheel {

enum class Dtype { kBfloat16, kFloat16, kFloat32 };

inline constexpr int kMaxDevices = 64;

struct Device {
  // The driver takes this much more of an SM's shared memory for each block.
  static constexpr int kReservedSharedBytes = 1024;

  int index;
  int sm;  // 86 for 8.6
  int multiprocessors;
  int sm_shared_bytes;
  int real_sm_shared_bytes;  // more only while a test stands in for a smaller card

  // As far as shared memory decides it.
  int blocks_per_sm(int shared_bytes) const {
    return sm_shared_bytes / (shared_bytes + kReservedSharedBytes);
  }

  // What a launch asks for. Under a stand-in, enough that no more blocks fit than would there.
  int held_shared_bytes(int shared_bytes) const;
};

// One op call. While it lives, the tensors' device is the current one.
class Context {
 public:
  explicit Context(int device_index);

  const Device& device() const { return device_; }
  cudaStream_t stream() const { return stream_; }

  // Uninitialised device memory, 256-byte aligned, for the launches of this call. It comes from
  // torch's allocator, so it is safe on any stream and under graph capture.
  void* scratch(size_t bytes);

 private:
  std::shared_ptr<void> device_guard_;
  const Device& device_;
  cudaStream_t stream_;
  std::vector<std::shared_ptr<void>> scratch_;
};

// Throws std::runtime_error unless `status` is success.
void check_cuda(cudaError_t status, const char* action);

template <class T>
__host__ __device__ constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

}  // namespace archwheel
