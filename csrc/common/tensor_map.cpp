#include "common/tensor_map.h"

#include <stdexcept>
#include <string>

#include "common/driver.h"

namespace archwheel {
namespace {

constexpr int kElementBytes = 2;
constexpr int kMaxRank = 5;
constexpr int kStrideAlignment = 16;
constexpr int64_t kMaxStrideBytes = int64_t{1} << 40;

}  // namespace

bool fits_tensor_map(int64_t size, int64_t stride) {
  return size == 1 || (size > 1 && stride > 0 && stride < kMaxStrideBytes / kElementBytes);
}

TensorMap make_tensor_map(const void* data, std::initializer_list<TensorAxis> axes,
                          BoxLayout layout) {
  const bool plain = layout == BoxLayout::kPlain64Bit;
  static const auto encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  cuuint64_t sizes[kMaxRank];
  cuuint64_t strides[kMaxRank];
  cuuint32_t box[kMaxRank];
  const cuuint32_t steps[kMaxRank] = {1, 1, 1, 1, 1};
  int rank = 0;
  for (const TensorAxis& axis : axes) {
    sizes[rank] = axis.size;
    // torch leaves the stride of a one-entry axis arbitrary.
    strides[rank] = axis.size == 1 ? kStrideAlignment : axis.stride * (plain ? 8 : kElementBytes);
    box[rank++] = axis.box;
  }
  TensorMap map;
  const auto try_encoding = [&] {
    return encode(&map, plain ? CU_TENSOR_MAP_DATA_TYPE_UINT64 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                  rank, const_cast<void*>(data), sizes, strides + 1, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE,
                  plain ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = try_encoding();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    // A new thread has no context until the runtime binds one, which cudaSetDevice does.
    int device = 0;
    check_cuda(cudaGetDevice(&device), "finding the current device");
    check_cuda(cudaSetDevice(device), "binding the device to this thread");
    status = try_encoding();
  }
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("archwheel: the driver refused a tensor's layout (error " +
                             std::to_string(status) + "); pass a contiguous copy");
  }
  return map;
}

}  // namespace archwheel
