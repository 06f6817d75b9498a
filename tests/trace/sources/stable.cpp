#include <torch/csrc/stable/library.h>

#include <cstdlib>

#include "ops.h"

namespace {

void redispatch(double choice) {
  StableIValue stack[] = {torch::stable::detail::from(choice)};
  aoti_torch_call_dispatcher("sample::first", "", stack);
}

struct Row {
  const char* name;
  void (*boxed)(StableIValue*, uint64_t, uint64_t);
};
Row rows[] = {{"first", TORCH_BOX(&first)}, {"second.overload", TORCH_BOX(&second)}};

}  // namespace

STABLE_TORCH_LIBRARY(sample, m) {
  FOR_EACH_OP(DEFINE_OP)
  DEFINE_OP(first)
  DEFINE_OP(redispatch)
  DEFINE_OP(either)
  DEFINE_OP(inferred)
  DEFINE_OP(schema_only)
  DEFINE_OP(meta_only)
  m.def("second.overload(float choice) -> ()");
  m.def("make_plan(float choice) -> int");
  m.def("run_plan(int plan) -> ()");
}

#define IMPLEMENT_OP(name) m.impl(#name, TORCH_BOX(&name));
STABLE_TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  FOR_EACH_OP(IMPLEMENT_OP)
  IMPLEMENT_OP(redispatch)
  IMPLEMENT_OP(make_plan)
  IMPLEMENT_OP(run_plan)
  m.impl("inferred", TORCH_BOX(&first));
  for (const Row& row : rows) m.impl(row.name, row.boxed);
  if (std::getenv("SAMPLE_SECOND")) {
    m.impl("either", TORCH_BOX(&second));
  } else {
    std::srand(1);  // keeps the two calls apart
    m.impl("either", TORCH_BOX(&first));
  }
#ifdef NAME_AT_RUN_TIME
  m.impl(std::getenv("SAMPLE_NAME"), TORCH_BOX(&first));
  m.impl("schema_only", reinterpret_cast<decltype(Row::boxed)>(std::atol("1")));
#endif
}

STABLE_TORCH_LIBRARY_IMPL(sample, Meta, m) { m.impl("meta_only", TORCH_BOX(&host_only)); }

STABLE_TORCH_LIBRARY_FRAGMENT(another_namespace_of_some_length, m){
    DEFINE_OP(first)} STABLE_TORCH_LIBRARY_IMPL(another_namespace_of_some_length, CUDA, m) {
  m.impl("first", TORCH_BOX(&second));
}
