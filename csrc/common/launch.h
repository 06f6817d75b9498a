// The untyped half of launch.cuh.
#pragma once

#include <atomic>
#include <cstdint>

#include "common/context.h"

namespace archwheel {

// The verifier finds these records in the library by their tag.
struct LaunchRecord {
  char tag[16] = "archwheel.lnch1";
  const void* kernel;
  uint64_t shared_bytes;  // dynamic shared memory
};

struct LaunchShape {
  dim3 grid;
  dim3 block;
  dim3 cluster = {1, 1, 1};
};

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
