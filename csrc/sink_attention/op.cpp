#include "sink_attention/op.h"

#include <numbers>

namespace archwheel::sink_attention {
namespace {

constexpr ScalarType kFloat8 = ScalarType::Float8_e4m3fn;
constexpr double kGreatestScale = 1e30;

void require_not_negative(const char* name, int64_t value) {
  if (value >= 0) return;
  throw std::invalid_argument("`" + std::string(name) + "` must not be negative; got " +
                              std::to_string(value));
}

float scale_to_log2(double scale) {
  if (!(scale >= 0 && scale <= kGreatestScale)) {
    throw std::invalid_argument(
        "`scale` must be from 0 to 1e30 (for a negative scale, negate `q` instead); got " +
        std::to_string(scale));
  }
  return std::max<double>(scale, kLeastScale) * std::numbers::log2e;
}

int at_most(int64_t value, int64_t limit) { return std::min(value, limit); }

Heads heads_of(const Argument& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1)};
}

Cache cache_of(const Argument& tensor, const char* scale_name,
               const std::optional<Tensor>& scale_tensor) {
  Cache cache = {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
  if (!scale_tensor) return cache;
  const Argument scale(scale_name, *scale_tensor, tensor);
  if (tensor.scalar_type() != kFloat8) scale.refuse("be None unless the cache is float8_e4m3fn");
  scale.dtype({ScalarType::Float});
  if (scale_tensor->numel() != 1 || scale_tensor->dim() > 1) {
    cache.scale_stride = scale.shape({tensor.size(2)}).stride(0);
  }
  cache.scale = scale.data<float>();
  return cache;
}

void check_heads(const Argument& q, const Argument& k, const Argument& v, const Argument& out) {
  q.shape({kAnySize, kAnySize, kAnySize}).dtype({ScalarType::BFloat16, ScalarType::Half});
  if (q.size(2) != 64 && q.size(2) != 128) q.refuse("have a head dimension of 64 or 128");
  if (q.size(0) * q.size(1) > kMaxCount) q.refuse("have at most 2^29 rows (split the batch)");
  q.aligned_rows();
  k.shape({kAnySize, kAnySize, kAnySize, q.size(2)})
      .dtype({q.scalar_type(), kFloat8})
      .aligned_rows();
  if (k.size(2) == 0 || q.size(1) % k.size(2) != 0) {
    k.refuse("have a number of heads that divides q's " + std::to_string(q.size(1)));
  }
  v.shape({k.size(0), k.size(1), k.size(2), k.size(3)}).dtype_of(k).aligned_rows();
  out.shape({q.size(0), q.size(1), q.size(2)}).dtype_of(q).aligned_rows().distinct_elements();
}

}  // namespace

void call(Tensor q_tensor, Tensor k_tensor, Tensor v_tensor, Tensor sinks_tensor,
          Tensor cu_seqlens_q_tensor, Tensor seqlens_k_tensor, std::optional<Tensor> table_tensor,
          int64_t max_seqlen_q, int64_t max_seqlen_k, int64_t window, double scale,
          Tensor out_tensor, std::string variant, std::optional<Tensor> k_scale,
          std::optional<Tensor> v_scale, double value_scale) {
  const Argument q("q", q_tensor);
  const Argument k("k", k_tensor, q);
  const Argument v("v", v_tensor, q);
  const Argument sinks("sinks", sinks_tensor, q);
  const Argument cu_seqlens_q("cu_seqlens_q", cu_seqlens_q_tensor, q);
  const Argument seqlens_k("seqlens_k", seqlens_k_tensor, q);
  const Argument out("out", out_tensor, q);
  check_heads(q, k, v, out);
  const Dtype sinks_dtype = sinks.shape({q.size(1)}).contiguous().float_dtype();
  seqlens_k.shape({kAnySize}).dtype({ScalarType::Int}).contiguous();
  const int64_t batch = seqlens_k.size(0);
  if (batch * q.size(1) > kMaxCount) {
    seqlens_k.refuse("have at most 2^29 sequences times query heads (split the batch)");
  }
  cu_seqlens_q.shape({batch + 1}).dtype({ScalarType::Int}).contiguous();

  std::optional<Argument> table;
  if (table_tensor) {
    table.emplace("block_table", *table_tensor, q);
    table->shape({batch, kAnySize}).dtype({ScalarType::Int});
    if (table_tensor->numel() > 0 && table->size(1) > 1 && table->stride(1) != 1) {
      table->refuse("have stride 1 on its last axis (call .contiguous())");
    }
  } else if (k.size(0) < batch) {
    k.refuse("have a page for each of the " + std::to_string(batch) +
             " sequences when there is no `block_table`");
  }
  require_not_negative("max_seqlen_q", max_seqlen_q);
  require_not_negative("max_seqlen_k", max_seqlen_k);
  require_not_negative("window", window);
  const float scale_log2 = scale_to_log2(scale);
  const Cache keys = cache_of(k, "k_scale", k_scale);
  const Cache values = cache_of(v, "v_scale", v_scale);
  const bool float8 = k.scalar_type() == kFloat8;
  if (!float8 && value_scale != 1) v.refuse("be float8_e4m3fn to take a `value_scale`");
  const auto& chosen = find_variant(variants(), variant);
  if (out_tensor.numel() == 0) return;

  const int64_t pages_per_sequence = k.size(0) == 0 ? 0 : table ? table->size(1) : 1;
  const int capacity = at_most(pages_per_sequence * k.size(1), kMaxCount);
  Context context(q.device_index());
  chosen.run({.q = heads_of(q),
              .out = heads_of(out),
              .k = keys,
              .v = values,
              .sinks = sinks.data(),
              .cu_seqlens_q = cu_seqlens_q.data<int>(),
              .seqlens_k = seqlens_k.data<int>(),
              .block_table = table ? table->data<int>() : nullptr,
              .table_stride = table ? table->stride(0) : 0,
              .tokens = static_cast<int>(q.size(0)),
              .batch = static_cast<int>(batch),
              .kv_heads = static_cast<int>(k.size(2)),
              .head_dim = static_cast<int>(q.size(2)),
              .pages = static_cast<int>(k.size(0)),
              .capacity = capacity,
              .max_seqlen_q = at_most(max_seqlen_q, q.size(0)),
              .max_seqlen_k = at_most(max_seqlen_k, capacity),
              .window = window == 0 ? kMaxCount : at_most(window, kMaxCount),
              .group = Divisor(q.size(1) / k.size(2)),
              .page_size = Divisor(std::max<int64_t>(k.size(1), 1)),
              .scale_log2 = scale_log2,
              .value_scale = static_cast<float>(value_scale),
              .float8 = float8,
              .dtype = q.float_dtype(),
              .sinks_dtype = sinks_dtype},
             context);
}

}  // namespace archwheel::sink_attention
