#pragma once

#include <optional>

#include "common/argument.h"
#include "common/variant.h"
#include "mxfp4_moe/params.h"

namespace archwheel::mxfp4_moe {

inline constexpr char kSchema[] =
    "mxfp4_moe(Tensor x, Tensor gate_up_tiles, Tensor gate_up_exponents, Tensor gate_up_bias, "
    "Tensor down_tiles, Tensor down_exponents, Tensor down_bias, Tensor? router_logits, "
    "Tensor? topk_ids, Tensor? topk_weights, int top_k, float alpha, float limit, Tensor(a!) out, "
    "str variant, bool mxfp8=False) -> ()";

void call(Tensor x, Tensor gate_up_tiles, Tensor gate_up_exponents, Tensor gate_up_bias,
          Tensor down_tiles, Tensor down_exponents, Tensor down_bias,
          std::optional<Tensor> router_logits, std::optional<Tensor> topk_ids,
          std::optional<Tensor> topk_weights, int64_t top_k, double alpha, double limit, Tensor out,
          std::string variant, bool mxfp8);

// Generated from the kernel table.
std::span<const Variant<Params>> variants();

}  // namespace archwheel::mxfp4_moe
