// The ops that both kinds of binding register in the ordinary way.
#pragma once

#include "launchers.h"

#define FOR_EACH_OP(X)       \
  X(by_switch)               \
  X(by_virtual_call)         \
  X(by_other_virtual_call)   \
  X(by_table)                \
  X(by_next_table)           \
  X(by_kernel_table)         \
  X(by_local_function)       \
  X(by_global_function)      \
  X(by_next_global_function) \
  X(by_map)                  \
  X(by_hash_map)             \
  X(by_lazy_map)             \
  X(by_driver)               \
  X(host_only)               \
  X(set_launcher)            \
  X(call_launcher)           \
  X(in_sibling)              \
  X(sibling_host_only)       \
  X(calls_sibling)

#define DEFINE_OP(name) m.def(#name "(float choice) -> ()");
