// The untyped half of launch.cuh.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "common/context.h"

namespace archwheel {

inline constexpr int kMaxKernelArguments = 16;
inline constexpr int kMaxKernelArgumentBytes = 4096;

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

  bool has_clusters() const { return cluster.x * cluster.y * cluster.z > 1; }
};

struct KernelLaunch {
  const void* kernel;
  cudaFunction_t function;
  LaunchShape shape;
  unsigned shared_bytes;
  bool starts_early;  // by dependent launch
  void** arguments;
};

// Per device, because function attributes are, and one host may hold two kinds of GPU.
struct KernelStates {
  // The SM that the loaded image was compiled for; 0 before the first launch.
  std::atomic<int> compiled_sm[kMaxDevices];
  std::atomic<cudaFunction_t> function[kMaxDevices];
};

void launch_kernel(const volatile LaunchRecord& record, KernelStates& states,
                   const Context& context, const LaunchShape& shape, void** arguments,
                   std::span<const size_t> argument_sizes);

void launch_now(const KernelLaunch& launch, cudaStream_t stream);

// Whether that environment variable is 0.
bool is_turned_off(const char* variable);

}  // namespace archwheel
