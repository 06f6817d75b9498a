#include "common/argument.h"

#include <algorithm>
#include <stdexcept>

namespace archwheel {
namespace {

constexpr int kRowAlignment = 16;

template <class Sizes>
std::string list(const Sizes& sizes) {
  std::string text;
  for (int64_t size : sizes) {
    if (!text.empty()) text += ", ";
    text += size == kAnySize ? "*" : std::to_string(size);
  }
  return "[" + text + "]";
}

}  // namespace

Argument::Argument(const char* name, const Tensor& tensor)
    : name_(name),
      tensor_(tensor),
      sizes_(tensor.sizes()),
      strides_(tensor.strides()),
      scalar_type_(tensor.scalar_type()),
      device_index_(tensor.get_device_index()),
      data_(tensor.data_ptr()) {
  if (!tensor.is_cuda()) refuse("be on a CUDA device");
}

Argument::Argument(const char* name, const Tensor& tensor, const Argument& first)
    : Argument(name, tensor) {
  if (device_index_ != first.device_index_) {
    refuse("be on cuda:" + std::to_string(first.device_index_) + " like " + first.name_);
  }
}

const Argument& Argument::shape(std::initializer_list<int64_t> sizes) const {
  const auto fits = [](int64_t wanted, int64_t size) {
    return wanted == kAnySize || wanted == size;
  };
  if (!std::equal(sizes.begin(), sizes.end(), sizes_.begin(), sizes_.end(), fits)) {
    refuse("have shape " + list(sizes));
  }
  if (std::any_of(sizes_.begin(), sizes_.end(), [](int64_t size) { return size > INT32_MAX; })) {
    refuse("have fewer than 2^31 entries along each axis");
  }
  return *this;
}

const Argument& Argument::dtype(std::initializer_list<ScalarType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), scalar_type_) == allowed.end()) {
    std::string names;
    for (ScalarType type : allowed)
      names += (names.empty() ? "" : " or ") + std::string(toString(type));
    refuse("have dtype " + names);
  }
  return *this;
}

const Argument& Argument::dtype_of(const Argument& other) const {
  return dtype({other.scalar_type_});
}

const Argument& Argument::contiguous() const {
  if (!tensor_.is_contiguous()) refuse("be contiguous (call .contiguous())");
  return *this;
}

const Argument& Argument::aligned_rows() const {
  if (tensor_.numel() == 0) return *this;
  const int64_t element_bytes = tensor_.element_size();
  bool aligned = reinterpret_cast<uintptr_t>(data_) % kRowAlignment == 0 &&
                 (sizes_.back() == 1 || strides_.back() == 1);
  for (size_t axis = 0; axis + 1 < sizes_.size(); ++axis) {
    aligned &= sizes_[axis] == 1 || strides_[axis] * element_bytes % kRowAlignment == 0;
  }
  if (!aligned) {
    refuse(
        "have stride 1 on its last axis and rows that start on 16-byte boundaries (pass a "
        "fresh contiguous copy)");
  }
  return *this;
}

const Argument& Argument::distinct_elements() const {
  if (tensor_.numel() == 0) return *this;
  for (size_t inner = 0; inner < sizes_.size(); ++inner) {
    if (sizes_[inner] == 1) continue;
    bool overlaps = strides_[inner] == 0;
    for (size_t outer = 0; outer < sizes_.size(); ++outer) {
      overlaps |= outer != inner && sizes_[outer] > 1 && strides_[outer] >= strides_[inner] &&
                  strides_[outer] <= strides_[inner] * (sizes_[inner] - 1);
    }
    if (overlaps) refuse("have strides under which no two elements overlap");
  }
  return *this;
}

Dtype Argument::float_dtype() const {
  dtype({ScalarType::BFloat16, ScalarType::Half, ScalarType::Float});
  if (scalar_type_ == ScalarType::Float) return Dtype::kFloat32;
  return scalar_type_ == ScalarType::Half ? Dtype::kFloat16 : Dtype::kBfloat16;
}

void Argument::refuse(const std::string& requirement) const {
  const std::string device =
      tensor_.is_cuda() ? "cuda:" + std::to_string(device_index_) : "the host";
  throw std::invalid_argument("`" + std::string(name_) + "` must " + requirement + "; got " +
                              toString(scalar_type_) + " " + list(sizes_) + " with strides " +
                              list(strides_) + " on " + device);
}

}  // namespace archwheel
