#include "common/launch.h"

#include <cuda.h>

#include <cstdlib>
#include <string_view>

#include "common/driver.h"

namespace archwheel {
namespace {

constexpr int kFirstSmWithDependentLaunch = 90;

// Loads the kernel on the current device, and returns the SM that its image was compiled for.
int prepare(const void* kernel, int shared_bytes, std::atomic<cudaFunction_t>& function) {
  cudaFuncAttributes attributes;
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  check_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
      "reserving shared memory");
  cudaFunction_t loaded = nullptr;
  check_cuda(cudaGetFuncBySymbol(&loaded, kernel), "loading a kernel");
  function = loaded;
  return attributes.ptxVersion;
}

// Spares the runtime's look-up of the kernel on every launch.
bool launch_through_driver(CUfunction function, const cudaLaunchConfig_t& config,
                           void** arguments) {
  static const auto launch = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
  const CUlaunchConfig same = {config.gridDim.x,
                               config.gridDim.y,
                               config.gridDim.z,
                               config.blockDim.x,
                               config.blockDim.y,
                               config.blockDim.z,
                               static_cast<unsigned>(config.dynamicSmemBytes),
                               config.stream,
                               reinterpret_cast<CUlaunchAttribute*>(config.attrs),
                               config.numAttrs};
  return launch(&same, function, arguments, nullptr) == CUDA_SUCCESS;
}

bool is_turned_off(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::string_view(setting) == "0";
}

// A green context or a MIG slice may have only small clusters, or none. So this goes by the stream.
bool holds_a_cluster(const void* kernel, const cudaLaunchConfig_t& config) {
  int clusters = 0;
  if (cudaOccupancyMaxActiveClusters(&clusters, kernel, &config) != cudaSuccess) cudaGetLastError();
  return clusters > 0;
}

}  // namespace

bool launch_kernel(const volatile LaunchRecord& record, KernelStates& states,
                   const Context& context, const LaunchShape& shape, void** arguments) {
  const void* kernel = record.kernel;
  const unsigned shared_bytes = context.device().held_shared_bytes(record.shared_bytes);
  std::atomic<int>& compiled_sm = states.compiled_sm[context.device().index];
  std::atomic<cudaFunction_t>& function = states.function[context.device().index];
  if (compiled_sm == 0) compiled_sm = prepare(kernel, shared_bytes, function);

  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config = {shape.grid, shape.block, shared_bytes, context.stream(), attributes};
  if (const dim3 cluster = shape.cluster; cluster.x * cluster.y * cluster.z > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {cluster.x, cluster.y, cluster.z};
    if (!holds_a_cluster(kernel, config)) return false;
  }
  // The image decides, not the GPU: older PTX that runs on a newer GPU has no wait in it.
  if (compiled_sm >= kFirstSmWithDependentLaunch && !is_turned_off("ARCHWHEEL_DEPENDENT_LAUNCH")) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (!launch_through_driver(function, config, arguments)) {
    // The runtime binds a context to a thread that has none, and words any other error.
    check_cuda(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
  }
  return true;
}

}  // namespace archwheel
