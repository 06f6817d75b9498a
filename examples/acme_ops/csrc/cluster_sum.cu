// The sum of x. The blocks of one cluster add into the first block's shared memory, which takes
// SM 9.0. No #if is needed: the table has this file compiled for no other GPU.
#include <cooperative_groups.h>

#include "common.h"

constexpr int kBlocks = 4;

__global__ void __cluster_dims__(kBlocks)
    cluster_sum_kernel(const float* x, float* sum, int64_t size) {
  __shared__ float total;
  const auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) total = 0;
  cluster.sync();
  float part = 0;
  for (int64_t at = cluster.thread_rank(); at < size; at += cluster.num_threads()) part += x[at];
  atomicAdd(cluster.map_shared_rank(&total, 0), part);
  cluster.sync();
  if (cluster.thread_rank() == 0) *sum = total;
}

Tensor cluster_sum(Tensor input) {
  const DeviceGuard device(input.get_device_index());
  const Tensor x = contiguous_floats(input);
  Tensor sum = torch::stable::new_empty(x, {});
  cluster_sum_kernel<<<kBlocks, 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), sum.mutable_data_ptr<float>(), x.numel());
  check_launch();
  return sum;
}

STABLE_TORCH_LIBRARY_FRAGMENT(acme_ops, m) { m.def("cluster_sum(Tensor x) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(acme_ops, CUDA, m) { m.impl("cluster_sum", TORCH_BOX(&cluster_sum)); }
