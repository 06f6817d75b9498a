#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

int64_t spare(torch::stable::Tensor) { return 7; }

STABLE_TORCH_LIBRARY_FRAGMENT(sample, m) { m.def("spare(Tensor x) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(sample, CUDA, m) { m.impl("spare", TORCH_BOX(&spare)); }
