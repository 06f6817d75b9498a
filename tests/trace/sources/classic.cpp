#include <torch/library.h>

#include <cstdlib>

#include "ops.h"

namespace {

void redispatch(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  static auto op = c10::Dispatcher::singleton().findSchemaOrThrow("sample::first", "");
  op.callBoxed(stack);
}

}  // namespace

TORCH_LIBRARY(sample, m) {
  FOR_EACH_OP(DEFINE_OP)
  DEFINE_OP(either)
  DEFINE_OP(schema_only)
  DEFINE_OP(meta_only)
  m.def("first(float choice) -> ()");
  m.impl("first", c10::kCUDA, TORCH_FN(first));
  m.def("sample::second.overload(float choice) -> ()", [](double choice) { second(choice); });
  m.def("redispatch(float choice) -> ()");
  m.impl("redispatch", torch::CppFunction::makeFromBoxedFunction<&redispatch>());
  m.def("inferred", &first);
  m.def("make_plan(float choice) -> int", &make_plan);
  m.def("run_plan(int plan) -> ()", &run_plan);
  m.impl("meta_only", c10::kMeta, &host_only);
}

#define IMPLEMENT_OP(name) m.impl(#name, &name);
TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  FOR_EACH_OP(IMPLEMENT_OP)
  if (std::getenv("SAMPLE_SECOND")) {
    m.impl("either", &second);
  } else {
    std::srand(1);  // keeps the two calls apart
    m.impl("either", &first);
  }
}

static auto legacy =
    torch::RegisterOperators().op("another_namespace_of_some_length::first", &second);
