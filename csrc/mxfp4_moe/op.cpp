#include "mxfp4_moe/op.h"

#include <algorithm>

namespace archwheel::mxfp4_moe {
namespace {

constexpr int kElementBytes = 2;

Weights check_weights(const Argument& tiles, const Argument& exponents, const Argument& bias,
                      int64_t experts, int64_t rows, int64_t columns) {
  tiles.shape({experts, rows / kStripRows, columns / kBlockColumns, kTileBytes})
      .dtype({ScalarType::Byte})
      .contiguous()
      .aligned_rows();
  exponents.shape({experts, rows}).dtype({ScalarType::Byte}).contiguous();
  bias.shape({experts, rows}).contiguous();
  return {.tiles = tiles.data<uint8_t>(),
          .exponents = exponents.data<uint8_t>(),
          .bias = bias.data(),
          .bias_dtype = bias.float_dtype(),
          .strips = static_cast<int>(tiles.size(1)),
          .blocks = static_cast<int>(tiles.size(2))};
}

TokenMatrix token_matrix(const Argument& matrix) {
  return {matrix.data(), matrix.stride(0), matrix.stride(1)};
}

Routing check_routing(const Argument& x, const std::optional<Tensor>& router_logits,
                      const std::optional<Tensor>& topk_ids,
                      const std::optional<Tensor>& topk_weights, int64_t experts, int64_t top_k) {
  if (router_logits ? topk_ids || topk_weights : !topk_ids || !topk_weights) {
    throw std::invalid_argument(
        "pass either `router_logits`, or both `topk_ids` and `topk_weights`");
  }
  const int64_t most = router_logits ? std::min<int64_t>(experts, kMaxTopK) : kMaxTopK;
  if (top_k < 1 || top_k > most) {
    throw std::invalid_argument("`top_k` must be from 1 to " + std::to_string(most) + "; got " +
                                std::to_string(top_k));
  }
  const Argument scores = router_logits ? Argument("router_logits", *router_logits, x)
                                        : Argument("topk_weights", *topk_weights, x);
  Routing routing = {.experts = static_cast<int>(experts), .top_k = static_cast<int>(top_k)};
  if (topk_ids) {
    const Argument ids("topk_ids", *topk_ids, x);
    ids.shape({x.size(0), top_k}).dtype({ScalarType::Int, ScalarType::Long});
    routing.ids = token_matrix(ids);
    routing.ids_are_int64 = ids.scalar_type() == ScalarType::Long;
  }
  scores.shape({x.size(0), router_logits ? experts : top_k});
  routing.scores = token_matrix(scores);
  routing.score_dtype = scores.float_dtype();
  return routing;
}

}  // namespace

void call(Tensor x_tensor, Tensor gate_up_tiles, Tensor gate_up_exponents, Tensor gate_up_bias,
          Tensor down_tiles_tensor, Tensor down_exponents, Tensor down_bias,
          std::optional<Tensor> router_logits, std::optional<Tensor> topk_ids,
          std::optional<Tensor> topk_weights, int64_t top_k, double alpha, double limit,
          Tensor out_tensor, std::string variant, bool mxfp8) {
  const Argument x("x", x_tensor);
  const Argument down_tiles("experts.down_tiles", down_tiles_tensor, x);
  const Argument out("out", out_tensor, x);
  down_tiles.shape({kAnySize, kAnySize, kAnySize, kTileBytes});
  const int64_t experts = down_tiles.size(0);
  const int64_t hidden = down_tiles.size(1) * kStripRows;
  const int64_t intermediate = down_tiles.size(2) * kBlockColumns;
  if (experts < 1 || experts > kMaxExperts) down_tiles.refuse("hold 1 to 1024 experts");
  x.shape({kAnySize, hidden}).dtype({ScalarType::BFloat16, ScalarType::Half}).aligned_rows();
  out.shape({x.size(0), hidden}).dtype_of(x).aligned_rows().distinct_elements();
  const Weights gate_up =
      check_weights({"experts.gate_up_tiles", gate_up_tiles, x},
                    {"experts.gate_up_exponents", gate_up_exponents, x},
                    {"experts.gate_up_bias", gate_up_bias, x}, experts, 2 * intermediate, hidden);
  const Weights down =
      check_weights(down_tiles, {"experts.down_exponents", down_exponents, x},
                    {"experts.down_bias", down_bias, x}, experts, hidden, intermediate);
  const Routing routing = check_routing(x, router_logits, topk_ids, topk_weights, experts, top_k);
  if (x.size(0) * top_k > kMaxPairs) x.refuse("have at most 2^24 / top_k rows (split the batch)");
  const auto& chosen = find_variant(variants(), variant);
  if (out_tensor.numel() == 0) return;

  Context context(x.device_index());
  if (intermediate == 0) {  // a late tensor-parallel rank, which has no down bias either
    const int64_t pitch = std::max(out.stride(0), hidden) * kElementBytes;
    check_cuda(cudaMemset2DAsync(out.data(), pitch, 0, hidden * kElementBytes, x.size(0),
                                 context.stream()),
               "clearing `out`");
    return;
  }
  chosen.run({.x = x.data(),
              .out = out.data(),
              .x_stride = x.stride(0),
              .out_stride = out.stride(0),
              .gate_up = gate_up,
              .down = down,
              .routing = routing,
              .tokens = static_cast<int>(x.size(0)),
              .pairs = static_cast<int>(x.size(0) * top_k),
              .hidden = static_cast<int>(hidden),
              .intermediate = static_cast<int>(intermediate),
              .alpha = static_cast<float>(alpha),
              .limit = static_cast<float>(limit),
              .dtype = x.float_dtype(),
              .mxfp8 = mxfp8},
             context);
}

}  // namespace archwheel::mxfp4_moe
