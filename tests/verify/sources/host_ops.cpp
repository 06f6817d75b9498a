// Registers each op that OPS names. The op `name` calls launch_name.
#include <torch/csrc/stable/library.h>

#define OP(name)                 \
  void launch_##name(int*, int); \
  static void name(int64_t address, int64_t n) { launch_##name((int*)address, n); }
OPS
#undef OP

#define OP(name) m.def(#name "(int address, int n) -> ()");
STABLE_TORCH_LIBRARY(toy, m){OPS}
#undef OP

#define OP(name) m.impl(#name, TORCH_BOX(&name));
STABLE_TORCH_LIBRARY_IMPL(toy, CUDA, m) {
  OPS
}
