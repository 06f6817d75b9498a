#pragma once

#include <optional>

#include "common/argument.h"
#include "common/variant.h"
#include "sink_attention/params.h"

namespace archwheel::sink_attention {

inline constexpr char kSchema[] =
    "sink_attention(Tensor q, Tensor k, Tensor v, Tensor sinks, Tensor cu_seqlens_q, "
    "Tensor seqlens_k, Tensor? block_table, SymInt max_seqlen_q, SymInt max_seqlen_k, int window, "
    "float scale, Tensor(a!) out, str variant, Tensor? k_scale=None, Tensor? v_scale=None, "
    "float value_scale=1.0) -> ()";

void call(Tensor q, Tensor k, Tensor v, Tensor sinks, Tensor cu_seqlens_q, Tensor seqlens_k,
          std::optional<Tensor> block_table, int64_t max_seqlen_q, int64_t max_seqlen_k,
          int64_t window, double scale, Tensor out, std::string variant,
          std::optional<Tensor> k_scale, std::optional<Tensor> v_scale, double value_scale);

// Generated from the kernel table.
std::span<const Variant<Params>> variants();

}  // namespace archwheel::sink_attention
