#include "probe/op.h"

namespace archwheel::probe {

void call(int64_t address, std::string variant) {
  const auto& chosen = find_variant(variants(), variant);
  Context context(0);
  chosen.run({reinterpret_cast<int*>(address)}, context);
}

}  // namespace archwheel::probe
