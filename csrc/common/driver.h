// The driver's functions, found through the runtime so that the library loads without libcuda.
#pragma once

#include <stdexcept>
#include <string>

#include "common/context.h"

namespace archwheel {

// With the signature that it has in that version of CUDA.
template <class Function>
Function* driver_function(const char* name, int cuda_version = 12000) {
  void* function = nullptr;
  check_cuda(
      cudaGetDriverEntryPointByVersion(name, &function, cuda_version, cudaEnableDefault, nullptr),
      "finding a function of the driver");
  if (function == nullptr) {
    throw std::runtime_error("archwheel: this driver lacks " + std::string(name) + "; update it");
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace archwheel
