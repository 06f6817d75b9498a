// Registers our test op as the build's generated code does.
#include <torch/csrc/stable/library.h>

#include "common/variant.h"

void run_sm80(int* const& out, archwheel::Context& context);

const archwheel::Variant<int*> kVariants[] = {{.op = "fill", .name = "sm80", .run = run_sm80}};

void fill(int64_t address, std::string variant) {
  archwheel::Context context(0);
  archwheel::find_variant<int*>(kVariants, variant).run(reinterpret_cast<int*>(address), context);
}

STABLE_TORCH_LIBRARY_FRAGMENT(archwheel, m) { m.def("fill(int address, str variant) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(archwheel, CUDA, m) { m.impl("fill", TORCH_BOX(&fill)); }
