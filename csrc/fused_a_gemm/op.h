#pragma once

#include "common/argument.h"
#include "common/variant.h"
#include "fused_a_gemm/params.h"

namespace archwheel::fused_a_gemm {

inline constexpr char kSchema[] =
    "fused_a_gemm(Tensor x, Tensor weight, Tensor(a!) out, str variant) -> ()";

void call(Tensor x, Tensor weight, Tensor out, std::string variant);

// Generated from the kernel table.
std::span<const Variant<Params>> variants();

}  // namespace archwheel::fused_a_gemm
