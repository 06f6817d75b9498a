#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include "launchers.h"

static_assert(sizeof(GREETING) == 4 && __cplusplus == 201703L);

template <int (*Launch)()>
int64_t call(torch::stable::Tensor) {
  return BASE + Launch();
}

STABLE_TORCH_LIBRARY(sample, m) {
  m.def("pick_sm80(Tensor x) -> int");
  m.def("pick_sm90a(Tensor x) -> int");
  m.def("late(Tensor x) -> int");
}

STABLE_TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  m.impl("pick_sm80", TORCH_BOX(&call<sample::pick_sm80>));
  m.impl("pick_sm90a", TORCH_BOX(&call<sample::pick_sm90a>));
  m.impl("late", TORCH_BOX(&call<sample::late>));
}
