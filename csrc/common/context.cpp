#include "common/context.h"

#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace archwheel {
namespace {

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, index), "reading a device attribute");
  return value;
}

// For tests: "100" gives an SM that many KiB of shared memory, and "100,28" sizes grids for 28 SMs.
void stand_in_for_smaller_card(Device& device) {
  const char* setting = std::getenv("ARCHWHEEL_TEST_CARD");
  if (setting == nullptr || *setting == 0) return;
  int kib = 0;
  int sms = device.multiprocessors;
  if (std::sscanf(setting, "%d,%d", &kib, &sms) < 1 || kib < 1 || sms < 1 ||
      kib > device.sm_shared_bytes / 1024 || sms > device.multiprocessors) {
    throw std::invalid_argument(
        "ARCHWHEEL_TEST_CARD must be KIB or KIB,SMS, no larger than this GPU's; got " +
        std::string(setting));
  }
  device.sm_shared_bytes = kib * 1024;
  device.multiprocessors = sms;
}

const Device& describe_device(int index) {
  static Device devices[kMaxDevices];
  static std::once_flag described[kMaxDevices];
  if (index < 0 || index >= kMaxDevices) {
    throw std::invalid_argument("archwheel serves the first " + std::to_string(kMaxDevices) +
                                " CUDA devices; narrow CUDA_VISIBLE_DEVICES");
  }
  std::call_once(described[index], [index] {
    const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index);
    devices[index] = {index,
                      attribute(cudaDevAttrComputeCapabilityMajor, index) * 10 +
                          attribute(cudaDevAttrComputeCapabilityMinor, index),
                      attribute(cudaDevAttrMultiProcessorCount, index), shared_bytes, shared_bytes};
    stand_in_for_smaller_card(devices[index]);
  });
  return devices[index];
}

// Looked up by name, since it is outside the stable ABI and a later torch may lack it.
int& torch_log_level() {
  static int unused = 0;
  static void* const found = dlsym(RTLD_DEFAULT, "FLAGS_caffe2_log_level");
  return found != nullptr ? *static_cast<int*>(found) : unused;
}

// The stable ABI logs every failure with a C++ stack, but callers try sizes until one fails.
void* allocate_quietly(size_t bytes) {
  constexpr int kFatalOnly = 3;
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const int before = std::exchange(torch_log_level(), kFatalOnly);
  void* block = nullptr;
  const auto status = aoti_torch_cuda_caching_allocator_raw_alloc(bytes, &block);
  torch_log_level() = before;
  return status == AOTI_TORCH_SUCCESS ? block : nullptr;
}

cudaStream_t current_stream(int index) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream));
  return static_cast<cudaStream_t>(stream);
}

}  // namespace

int Device::held_shared_bytes(int shared_bytes) const {
  constexpr int kGranularity = 128;
  if (sm_shared_bytes == real_sm_shared_bytes) return shared_bytes;
  const int blocks = blocks_per_sm(shared_bytes);
  if (blocks == 0) {
    throw std::runtime_error(
        "archwheel: this variant needs more shared memory than ARCHWHEEL_TEST_CARD leaves; test a "
        "wheel built with --arch 8.6+PTX");
  }
  return real_sm_shared_bytes / blocks / kGranularity * kGranularity - kReservedSharedBytes;
}

// Always with a guard: torch has a current device of its own, which the runtime's need not equal.
Context::Context(int device_index)
    : device_guard_(std::make_shared<torch::stable::accelerator::DeviceGuard>(device_index)),
      device_(describe_device(device_index)),
      stream_(current_stream(device_index)) {}

void* Context::scratch(size_t bytes) {
  // A bare block, since a tensor around it would cost more host time than the allocation does.
  void* block = allocate_quietly(bytes);
  if (block == nullptr) {
    // ops/library.py reads the size from these words, and has torch name the cause.
    throw std::runtime_error("archwheel: torch could not allocate " + std::to_string(bytes) +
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
