"""gpt-oss's attention projections and output head, on `ops.fused_a_gemm` at small batches."""

import torch
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssAttention

from archwheel.integrations.projection import project, suits_fused_a
from archwheel.ops.gemm import MAX_TOKENS

from .masks import can_ask_host


def use_fused_a(model: torch.nn.Module) -> None:
    """Changes only the layers' class, so their parameters, names and ties stay as they are."""
    attentions = [module for module in model.modules() if isinstance(module, GptOssAttention)]
    layers = [layer for attention in attentions for layer in attention.children()]
    for layer in (*layers, getattr(model, "lm_head", None)):
        if type(layer) is torch.nn.Linear:
            layer.__class__ = FusedALinear


class FusedALinear(torch.nn.Linear):
    """Decides at each call, because a loaded model can be moved, cast or unfrozen."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        # Outside a graph the GPU waits for Python, and the op's call takes longer than torch's.
        is_bound_by_host = input.is_cuda and can_ask_host(input)
        if (
            not is_bound_by_host
            and input.numel() <= MAX_TOKENS * self.in_features
            and input.dtype == weight.dtype
            and suits_fused_a(weight)
            and not torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu")
            and not _needs_grad(input, weight, bias)
        ):
            return project(input, weight, bias)
        return torch.nn.functional.linear(input, weight, bias)


def _needs_grad(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
