// mxfp4_moe as a 12.x wheel has it, under another namespace so that it loads beside the real one.
#include <torch/csrc/stable/library.h>

#include "mxfp4_moe/op.h"

namespace archwheel::mxfp4_moe {

namespace sm120f {
void run(const Params&, Context&);
}
namespace sm89 {
void run(const Params&, Context&);
}

const Variant<Params> kVariants[] = {{.op = "mxfp4_moe", .name = "sm120f", .run = sm120f::run},
                                     {.op = "mxfp4_moe", .name = "sm89", .run = sm89::run}};

std::span<const Variant<Params>> variants() { return kVariants; }

}  // namespace archwheel::mxfp4_moe

extern "C" const char* source_hash() { return SOURCE_HASH; }

STABLE_TORCH_LIBRARY_FRAGMENT(archwheel_model, m) { m.def(archwheel::mxfp4_moe::kSchema); }

STABLE_TORCH_LIBRARY_IMPL(archwheel_model, CUDA, m) {
  m.impl("mxfp4_moe", TORCH_BOX(&archwheel::mxfp4_moe::call));
}
