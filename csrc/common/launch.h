// The untyped half of launch.cuh.
#pragma once

#include <atomic>

#include "common/context.h"
#include "include/archwheel/launch.cuh"

namespace archwheel {

// Per device, because function attributes are, and one host may hold two kinds of GPU.
struct KernelStates {
  // The SM that the loaded image was compiled for; 0 before the first launch.
  std::atomic<int> compiled_sm[kMaxDevices];
  std::atomic<cudaFunction_t> function[kMaxDevices];
};

// False, with nothing launched, if the stream's SMs cannot hold a cluster of that shape.
bool launch_kernel(const volatile LaunchRecord& record, KernelStates& states,
                   const Context& context, const LaunchShape& shape, void** arguments);

}  // namespace archwheel
