// x * factor, on any GPU.
#include "common.h"

__global__ void scale_kernel(const float* x, float* y, float factor, int64_t size) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < size) y[at] = x[at] * factor;
}

Tensor scale(Tensor input, double factor) {
  constexpr int kThreads = 256;
  const DeviceGuard device(input.get_device_index());
  const Tensor x = contiguous_floats(input);
  Tensor y = torch::stable::empty_like(x);
  if (const int64_t size = x.numel()) {
    scale_kernel<<<(size + kThreads - 1) / kThreads, kThreads, 0, current_stream(x)>>>(
        x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), factor, size);
    check_launch();
  }
  return y;
}

STABLE_TORCH_LIBRARY_FRAGMENT(acme_ops, m) { m.def("scale(Tensor x, float factor) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(acme_ops, CUDA, m) { m.impl("scale", TORCH_BOX(&scale)); }
