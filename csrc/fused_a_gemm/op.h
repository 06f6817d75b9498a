#pragma once

#include <optional>

#include "common/argument.h"
#include "common/variant.h"
#include "fused_a_gemm/params.h"

namespace archwheel::fused_a_gemm {

inline constexpr char kSchema[] =
    "fused_a_gemm(Tensor x, Tensor weight, Tensor(a!) out, str variant, Tensor? bias=None) -> ()";

void call(Tensor x, Tensor weight, Tensor out, std::string variant, std::optional<Tensor> bias);

// Generated from the kernel table.
std::span<const Variant<Params>> variants();

}  // namespace archwheel::fused_a_gemm
