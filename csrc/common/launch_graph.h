// Launches a chain of kernels through a CUDA graph that is kept for the next such chain. Giving a
// graph's node new arguments takes a fraction of the host time of a launch.
#pragma once

#include <span>

#include "common/launch.h"

namespace archwheel {

// False if nothing was launched, for whatever reason: the caller then launches them one by one.
bool launch_as_graph(std::span<const KernelLaunch> launches, cudaStream_t stream);

}  // namespace archwheel
