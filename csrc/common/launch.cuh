// The only way a kernel is launched: the shipped header's launch<>, for a Context.
#pragma once

#include "common/launch.h"

namespace archwheel {

// On SM 9.0 and later the kernel may start before the previous one on the stream has finished, so
// every thread must call wait_for_previous_kernel() before it reads or writes global memory.
//
// Returns false, with nothing launched, if `shape` has clusters that the stream's SMs cannot hold.
template <auto Kernel, int SharedBytes, class... Arguments>
bool launch(const Context& context, const LaunchShape& shape, const Arguments&... arguments) {
  static KernelStates states;
  const auto start = [&](void** pointers) {
    return launch_kernel(kLaunchRecord<Kernel, SharedBytes>, states, context, shape, pointers);
  };
  return KernelArguments<decltype(Kernel)>::pass(start, arguments...);
}

}  // namespace archwheel
