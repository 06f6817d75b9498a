// Registers an op with torch, with the variants that this wheel has. The op's op.h declares
// kSchema, call and variants(), and each variant defines `run` in a namespace of its name.
#pragma once

#include <archwheel/variants.h>
#include <torch/csrc/stable/library.h>

#include "common/variant.h"

#define ARCHWHEEL_DECLARE_RUN(op_name, variant) \
  namespace variant {                           \
  void run(const Params&, Context&);            \
  }
#define ARCHWHEEL_VARIANT_ROW(op_name, variant) \
  {.op = #op_name, .name = #variant, .run = variant::run},

#define ARCHWHEEL_REGISTER_OP(op)                                                       \
  namespace archwheel::op {                                                             \
  ARCHWHEEL_VARIANTS_##op(ARCHWHEEL_DECLARE_RUN);                                       \
  const Variant<Params> kVariants[] = {ARCHWHEEL_VARIANTS_##op(ARCHWHEEL_VARIANT_ROW)}; \
  std::span<const Variant<Params>> variants() { return kVariants; }                     \
  }                                                                                     \
  STABLE_TORCH_LIBRARY_FRAGMENT(archwheel, m) { m.def(archwheel::op::kSchema); }        \
  STABLE_TORCH_LIBRARY_IMPL(archwheel, CUDA, m) { m.impl(#op, TORCH_BOX(&archwheel::op::call)); }
