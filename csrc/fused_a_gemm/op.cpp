#include "fused_a_gemm/op.h"

namespace archwheel::fused_a_gemm {

void call(Tensor x_tensor, Tensor weight_tensor, Tensor out_tensor, std::string variant,
          std::optional<Tensor> bias_tensor) {
  const Argument x("x", x_tensor);
  const Argument weight("weight", weight_tensor, x);
  const Argument out("out", out_tensor, x);
  x.shape({kAnySize, kAnySize}).dtype({ScalarType::BFloat16, ScalarType::Half}).aligned_rows();
  weight.shape({kAnySize, x.size(1)}).dtype_of(x).aligned_rows();
  out.shape({x.size(0), weight.size(0)}).dtype_of(x).aligned_rows().distinct_elements();
  if (x.size(0) > kMaxTokens) x.refuse("have at most 16 rows (use torch.mm for more)");
  if (weight.size(0) % kSizeMultiple != 0 || weight.size(1) % kSizeMultiple != 0) {
    weight.refuse("have sizes that are multiples of 64 (use torch.mm for others)");
  }
  const void* bias = nullptr;
  if (bias_tensor) {
    bias =
        Argument("bias", *bias_tensor, x).shape({weight.size(0)}).dtype_of(x).contiguous().data();
  }
  const auto& chosen = find_variant(variants(), variant);
  if (out_tensor.numel() == 0) return;

  Context context(x.device_index());
  chosen.run({.x = x.data(),
              .weight = weight.data(),
              .bias = bias,
              .out = out.data(),
              .x_stride = x.stride(0),
              .weight_stride = weight.stride(0),
              .out_stride = out.stride(0),
              .m = static_cast<int>(x.size(0)),
              .n = static_cast<int>(weight.size(0)),
              .k = static_cast<int>(x.size(1)),
              .dtype = x.float_dtype()},
             context);
}

}  // namespace archwheel::fused_a_gemm
