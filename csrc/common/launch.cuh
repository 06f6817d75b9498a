// The only way a kernel is launched.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/launch.h"

namespace archwheel {

// `volatile` keeps the compiler from folding the record away: the launch reads the very bytes
// that the verifier reads.
template <auto Kernel, int SharedBytes>
const volatile LaunchRecord kLaunchRecord = {.kernel = reinterpret_cast<const void*>(Kernel),
                                             .shared_bytes = SharedBytes};

template <class... Parameters>
bool launch_record(void (*)(Parameters...), const volatile LaunchRecord& record,
                   KernelStates& states, const Context& context, const LaunchShape& shape,
                   std::type_identity_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  return launch_kernel(record, states, context, shape, pointers);
}

// On SM 9.0 and later the kernel may start before the previous one on the stream has finished, so
// every thread must call wait_for_previous_kernel() before it reads or writes global memory.
//
// Returns false, with nothing launched, if `shape` has clusters that the stream's SMs cannot hold.
template <auto Kernel, int SharedBytes, class... Arguments>
bool launch(const Context& context, const LaunchShape& shape, const Arguments&... arguments) {
  static KernelStates states;
  return launch_record(decltype(Kernel){}, kLaunchRecord<Kernel, SharedBytes>, states, context,
                       shape, arguments...);
}

}  // namespace archwheel
