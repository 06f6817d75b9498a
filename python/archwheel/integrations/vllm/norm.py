"""vLLM's RMS norm, on a kernel that overlaps with those before and after it."""

import torch
from vllm.model_executor.layers.layernorm import RMSNorm

from archwheel.ops.library import opaque_op
from archwheel.triton_kernels.norm import add_and_norm

_add_and_norm = opaque_op(
    "add_and_norm(Tensor x, Tensor residual, Tensor weight, float epsilon, Tensor(a!) total, "
    "Tensor(b!) normed) -> ()",
    add_and_norm,
)


class OverlappingNorm(RMSNorm):
    def forward(
        self, x: torch.Tensor, residual: torch.Tensor | None = None
    ) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        if residual is None:  # the model's first, which the compiler joins to the embedding
            first: torch.Tensor = super().forward(x)
            return first
        total, normed = x.new_empty(x.shape), x.new_empty(x.shape)
        _add_and_norm(x, residual, self.weight.data, self.variance_epsilon, total, normed)
        return normed, total
