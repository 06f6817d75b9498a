// Optional for any table project: a launch that leaves its dynamic shared memory on record in the
// library, so that the verifier can hold it against each GPU's limit.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace archwheel {

// The verifier finds these records in the library by their tag.
struct LaunchRecord {
  char tag[16];
  const void* kernel;
  uint64_t shared_bytes;  // dynamic shared memory
};

// `volatile` keeps the compiler from folding the record away: the launch reads the very bytes
// that the verifier reads.
template <auto Kernel, int SharedBytes>
const volatile LaunchRecord kLaunchRecord = {"archwheel.lnch1",
                                             reinterpret_cast<const void*>(Kernel), SharedBytes};

struct LaunchShape {
  dim3 grid;
  dim3 block;
  dim3 cluster = {1, 1, 1};
};

// Converts each argument to its parameter's type, and passes `start` their addresses.
template <class Function>
struct KernelArguments;

template <class... Parameters>
struct KernelArguments<void (*)(Parameters...)> {
  template <class Start>
  static auto pass(const Start& start, Parameters... arguments) {
    void* pointers[] = {&arguments..., nullptr};
    return start(pointers);
  }
};

inline cudaError_t launch_recorded(const volatile LaunchRecord& record, cudaStream_t stream,
                                   const LaunchShape& shape, void** arguments) {
  constexpr int kBytesWithoutAsking = 48 * 1024;
  const void* kernel = record.kernel;
  const size_t bytes = record.shared_bytes;
  if (bytes > kBytesWithoutAsking) {
    const cudaError_t status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    if (status != cudaSuccess) return status;
  }
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  const bool has_clusters = shape.cluster.x * shape.cluster.y * shape.cluster.z > 1;
  const cudaLaunchConfig_t config = {shape.grid, shape.block, bytes,
                                     stream,     &cluster,    has_clusters};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

// As Kernel<<<grid, block, SharedBytes, stream>>>(arguments...), and returns the launch's status.
template <auto Kernel, int SharedBytes, class... Arguments>
cudaError_t launch(cudaStream_t stream, const LaunchShape& shape, const Arguments&... arguments) {
  const auto start = [&](void** pointers) {
    return launch_recorded(kLaunchRecord<Kernel, SharedBytes>, stream, shape, pointers);
  };
  return KernelArguments<decltype(Kernel)>::pass(start, arguments...);
}

}  // namespace archwheel
