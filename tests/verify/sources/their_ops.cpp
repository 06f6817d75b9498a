// Somebody else's torch ops. Each is named for the kernel that it launches.
#include <torch/csrc/stable/library.h>

#define EACH_OP(APPLY) \
  APPLY(everywhere)    \
  APPLY(left_out)      \
  APPLY(hollow)        \
  APPLY(cut_short)     \
  APPLY(hopper)        \
  APPLY(specific)      \
  APPLY(hidden)        \
  APPLY(portable)

#define WRAP(name)          \
  void launch_##name(int*); \
  void name(int64_t address) { launch_##name(reinterpret_cast<int*>(address)); }
EACH_OP(WRAP)

void either(int64_t address) { address % 2 ? hopper(address) : everywhere(address); }
int64_t host_only(int64_t address) { return address + 1; }

#define DEFINE(name) m.def(#name "(int address) -> ()");
STABLE_TORCH_LIBRARY(toy, m) {
  EACH_OP(DEFINE)
  DEFINE(either)
  m.def("host_only(int address) -> int");
}

#define IMPLEMENT(name) m.impl(#name, TORCH_BOX(&name));
STABLE_TORCH_LIBRARY_IMPL(toy, CUDA, m) {
  EACH_OP(IMPLEMENT)
  IMPLEMENT(either)
  IMPLEMENT(host_only)
}
