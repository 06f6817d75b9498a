// fused_a_gemm with two faulty variants before the real one, for selftest to catch.
#include <torch/csrc/stable/library.h>

#include "fused_a_gemm/op.h"

namespace archwheel::fused_a_gemm {

void drop_columns(const Params& real, Context& context) {
  Params params = real;
  params.k -= 64;
  sm80::run(params, context);
}

void read_null(const Params& real, Context& context) {
  Params params = real;
  params.x = nullptr;
  sm80::run(params, context);
}

const Variant<Params> kVariants[] = {{.op = "fused_a_gemm", .name = "wrong", .run = drop_columns},
                                     {.op = "fused_a_gemm", .name = "faults", .run = read_null},
                                     {.op = "fused_a_gemm", .name = "sm80", .run = sm80::run}};

std::span<const Variant<Params>> variants() { return kVariants; }

}  // namespace archwheel::fused_a_gemm

STABLE_TORCH_LIBRARY_FRAGMENT(archwheel, m) { m.def(archwheel::fused_a_gemm::kSchema); }

STABLE_TORCH_LIBRARY_IMPL(archwheel, CUDA, m) {
  m.impl("fused_a_gemm", TORCH_BOX(&archwheel::fused_a_gemm::call));
}
