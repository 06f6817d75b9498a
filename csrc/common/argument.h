// Checks on an op's tensors. Each failure names the argument, what it must be and what it is.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <initializer_list>
#include <string>

#include "common/context.h"

namespace archwheel {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

inline constexpr int64_t kAnySize = -1;

class Argument {
 public:
  // Requires a CUDA tensor.
  Argument(const char* name, const Tensor& tensor);

  // Requires a tensor on the same device as `first`.
  Argument(const char* name, const Tensor& tensor, const Argument& first);

  const Argument& shape(std::initializer_list<int64_t> sizes) const;
  const Argument& dtype(std::initializer_list<ScalarType> allowed) const;
  const Argument& dtype_of(const Argument& other) const;
  const Argument& contiguous() const;
  // The last axis is dense, and every row starts on a 16-byte boundary.
  const Argument& aligned_rows() const;
  // For outputs: no two elements share an address.
  const Argument& distinct_elements() const;

  [[noreturn]] void refuse(const std::string& requirement) const;

  int64_t size(int axis) const { return sizes_[axis]; }
  int64_t stride(int axis) const { return strides_[axis]; }
  int device_index() const { return device_index_; }
  ScalarType scalar_type() const { return scalar_type_; }
  Dtype float_dtype() const;

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  const char* name_;
  const Tensor& tensor_;
  torch::headeronly::IntHeaderOnlyArrayRef sizes_;
  torch::headeronly::IntHeaderOnlyArrayRef strides_;
  ScalarType scalar_type_;
  int device_index_;
  void* data_;
};

}  // namespace archwheel
