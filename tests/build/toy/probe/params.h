#pragma once

namespace archwheel::probe {

struct Params {
  int* out;
};

}  // namespace archwheel::probe
