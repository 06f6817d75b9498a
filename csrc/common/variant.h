// The dispatch table of an op. register.h fills in its rows.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/context.h"

namespace archwheel {

// The verifier finds these records in the library by their tag, and follows `run` to the kernels.
template <class Params>
struct Variant {
  char tag[16] = "archwheel.vrnt1";
  char op[32];
  char name[16];
  void (*run)(const Params&, Context&);
};

template <class Params>
const Variant<Params>& find_variant(std::span<const Variant<Params>> variants,
                                    std::string_view name) {
  std::string compiled;
  for (const auto& variant : variants) {
    if (name == variant.name) return variant;
    compiled += std::string(" ") + variant.name;
  }
  throw std::invalid_argument("variant '" + std::string(name) +
                              "' is not in this wheel, which has:" + compiled);
}

}  // namespace archwheel
