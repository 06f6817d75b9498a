#pragma once

#include "common/variant.h"
#include "probe/params.h"

namespace archwheel::probe {

inline constexpr char kSchema[] = "probe(int address, str variant) -> ()";

void call(int64_t address, std::string variant);

std::span<const Variant<Params>> variants();

}  // namespace archwheel::probe
