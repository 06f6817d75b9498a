#include "common/context.h"

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>

#include <mutex>
#include <stdexcept>
#include <string>

namespace archwheel {
namespace {

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, index), "reading a device attribute");
  return value;
}

const Device& describe_device(int index) {
  static Device devices[kMaxDevices];
  static std::once_flag described[kMaxDevices];
  if (index < 0 || index >= kMaxDevices) {
    throw std::invalid_argument("archwheel serves the first " + std::to_string(kMaxDevices) +
                                " CUDA devices; narrow CUDA_VISIBLE_DEVICES");
  }
  std::call_once(described[index], [index] {
    devices[index] = {index,
                      attribute(cudaDevAttrComputeCapabilityMajor, index) * 10 +
                          attribute(cudaDevAttrComputeCapabilityMinor, index),
                      attribute(cudaDevAttrMultiProcessorCount, index),
                      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index)};
  });
  return devices[index];
}

std::shared_ptr<void> make_current(int index) {
  int current = -1;
  check_cuda(cudaGetDevice(&current), "finding the current device");
  if (current == index) return nullptr;
  return std::make_shared<torch::stable::accelerator::DeviceGuard>(index);
}

cudaStream_t current_stream(int index) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream));
  return static_cast<cudaStream_t>(stream);
}

}  // namespace

Context::Context(int device_index)
    : device_guard_(make_current(device_index)),
      device_(describe_device(device_index)),
      stream_(current_stream(device_index)) {}

void* Context::scratch(size_t bytes) {
  // A bare block, since a tensor around it would cost more host time than the allocation does.
  void* block = nullptr;
  if (aoti_torch_cuda_caching_allocator_raw_alloc(bytes, &block) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("archwheel: out of memory for " + std::to_string(bytes) +
                             " bytes of scratch; free GPU memory or send fewer tokens");
  }
  return scratch_.emplace_back(block, aoti_torch_cuda_caching_allocator_raw_delete).get();
}

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or torch's next check would report this error as its own
  const bool wrong_gpu =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  const std::string cause = wrong_gpu ? "this variant was not built for this GPU and driver; "
                                        "`archwheel doctor` names the wheel to install"
                                      : cudaGetErrorString(status);
  throw std::runtime_error(std::string("archwheel: ") + action + " failed: " + cause);
}

}  // namespace archwheel
