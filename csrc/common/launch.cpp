#include "common/launch.h"

#include <cuda.h>

#include <cstdlib>
#include <string_view>

#include "common/driver.h"
#include "common/launch_group.h"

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

}  // namespace

void launch_kernel(const volatile LaunchRecord& record, KernelStates& states,
                   const Context& context, const LaunchShape& shape, void** arguments,
                   std::span<const size_t> argument_sizes) {
  const void* kernel = record.kernel;
  const unsigned shared_bytes = record.shared_bytes;
  std::atomic<int>& compiled_sm = states.compiled_sm[context.device().index];
  std::atomic<cudaFunction_t>& function = states.function[context.device().index];
  if (compiled_sm == 0) compiled_sm = prepare(kernel, shared_bytes, function);

  // The image decides, not the GPU: older PTX that runs on a newer GPU has no wait in it.
  const bool starts_early =
      compiled_sm >= kFirstSmWithDependentLaunch && !is_turned_off("ARCHWHEEL_DEPENDENT_LAUNCH");
  const KernelLaunch launch = {kernel, function, shape, shared_bytes, starts_early, arguments};
  if (context.launch_group != nullptr) return context.launch_group->add(launch, argument_sizes);
  launch_now(launch, context.stream());
}

void launch_now(const KernelLaunch& launch, cudaStream_t stream) {
  const LaunchShape& shape = launch.shape;
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (launch.starts_early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.has_clusters()) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  }
  const cudaLaunchConfig_t config = {shape.grid, shape.block, launch.shared_bytes,
                                     stream,     attributes,  count};
  if (launch_through_driver(launch.function, config, launch.arguments)) return;
  // The runtime binds a context to a thread that has none, and words any other error.
  check_cuda(cudaLaunchKernelExC(&config, launch.kernel, launch.arguments), "launching a kernel");
}

bool is_turned_off(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::string_view(setting) == "0";
}

}  // namespace archwheel
