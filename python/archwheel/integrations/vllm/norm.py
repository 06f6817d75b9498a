"""vLLM's RMS norm, on a kernel that overlaps with those before and after it."""

import torch
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.models.gpt_oss import MLPBlock

from archwheel.ops.library import opaque_op
from archwheel.triton_kernels.norm import add_and_norm, add_norm_and_route

_NORM_ARGUMENTS = (
    "Tensor x, Tensor residual, Tensor weight, float epsilon, Tensor(a!) total, Tensor(b!) normed"
)
_add_and_norm = opaque_op(f"add_and_norm({_NORM_ARGUMENTS}) -> ()", add_and_norm)
_add_norm_and_route = opaque_op(
    f"add_norm_and_route({_NORM_ARGUMENTS}, Tensor router_weight, Tensor router_bias, "
    "Tensor(c!) logits) -> ()",
    add_norm_and_route,
)

RowsAndLogits = tuple[torch.Tensor, torch.Tensor]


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


class RoutingNorm(RMSNorm):
    """The norm ahead of the experts. Its block hands the pair that it returns to `RoutedMlp`."""

    def __init__(self, norm: RMSNorm, router: torch.nn.Linear) -> None:
        super().__init__(norm.hidden_size, norm.variance_epsilon)
        self.router = router

    def forward(
        self, x: torch.Tensor, residual: torch.Tensor
    ) -> tuple[RowsAndLogits, torch.Tensor]:
        total, normed = x.new_empty(x.shape), x.new_empty(x.shape)
        router = self.router.weight.data, self.router.bias.data
        logits = x.new_empty(x.shape[0], len(self.router.bias))
        _add_norm_and_route(
            x, residual, self.weight.data, self.variance_epsilon, total, normed, *router, logits
        )
        return (normed, logits), total


class RoutedMlp(torch.nn.Module):
    def __init__(self, mlp: MLPBlock) -> None:
        super().__init__()
        # The checkpoint names the router's weights by this place.
        self.router, self.experts = mlp.router, mlp.experts

    def forward(self, routed: RowsAndLogits) -> torch.Tensor:
        rows, logits = routed
        output: torch.Tensor = self.experts(hidden_states=rows, router_logits=logits)
        return output
