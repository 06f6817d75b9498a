// Describes a tensor to the copy engine of SM 9.0.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <initializer_list>

namespace archwheel {

using TensorMap = CUtensorMap;

struct TensorAxis {
  int64_t size;
  int64_t stride;  // in elements; the innermost axis has 1
  int box;         // how much of the axis one copy takes, at most 256
};

// Whether an outer axis of 16-bit elements can be described. Broadcast axes cannot.
bool fits_tensor_map(int64_t size, int64_t stride);

enum class BoxLayout {
  kSwizzled16Bit,  // the innermost box is 64 wide, and lands in the layout of MatrixDescriptor
  kPlain64Bit,
};

// `axes` go innermost first. The data and all outer strides are 16-byte aligned.
TensorMap make_tensor_map(const void* data, std::initializer_list<TensorAxis> axes,
                          BoxLayout layout = BoxLayout::kSwizzled16Bit);

}  // namespace archwheel
