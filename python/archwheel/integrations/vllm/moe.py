"""vLLM's method for gpt-oss's MXFP4 experts, served by `ops.mxfp4_moe`."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import FusedMoEConfig, FusedMoEMethodBase
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4Config, GptOssMxfp4MoEMethod

from archwheel import ops
from archwheel.integrations.activations import moe_activations
from archwheel.ops.experts import TENSOR_NAMES, shard_channels
from archwheel.ops.packing import BLOCK_BYTES

_LOADED = ("w13_weight", "w13_weight_scale", "w13_bias", "w2_weight", "w2_weight_scale", "w2_bias")


class ArchwheelMxfp4Config(GptOssMxfp4Config):
    def _make_moe_method(self, moe: FusedMoEConfig) -> "ArchwheelMoEMethod":
        return ArchwheelMoEMethod(moe)


class ArchwheelMoEMethod(GptOssMxfp4MoEMethod):
    """vLLM allocates, loads and shards the weights and sums the ranks; this packs and runs them."""

    is_monolithic = True  # takes router logits, since the op routes
    skip_forward_padding = False
    has_unpadded_output = False

    def __init__(self, moe: FusedMoEConfig) -> None:
        # Skips the parent, which picks one of vLLM's kernels and fails on a GPU that has none.
        FusedMoEMethodBase.__init__(self, moe)
        self.weight_dtype = ArchwheelMxfp4Config.get_name()
        self.activations = moe_activations()

    def maybe_roundup_sizes(self, hidden_size: int, *_: Any) -> tuple[int, int]:
        """Room for the widest shard. A narrower one is filled out by zeros, which add nothing."""
        return hidden_size, len(shard_channels(self.moe.intermediate_size, 0, self.moe.tp_size))

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        gate_up, gate_up_scales, gate_up_bias, down, down_scales, down_bias = (
            getattr(layer, name) for name in _LOADED
        )
        experts = ops.Mxfp4Experts.from_checkpoint(
            gate_up.unflatten(-1, (-1, BLOCK_BYTES)),
            gate_up_scales,
            gate_up_bias,
            down.unflatten(-1, (-1, BLOCK_BYTES)),
            down_scales,
            down_bias,
        )
        for name in _LOADED:
            delattr(layer, name)
        for name, tensor in zip(TENSOR_NAMES, experts.tensors, strict=True):
            layer.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
        self.experts = experts

    def get_fused_moe_quant_config(self, layer: torch.nn.Module) -> None:
        """Only vLLM's own kernels read this."""

    def apply_monolithic(
        self,
        layer: Any,
        x: torch.Tensor,
        router_logits: torch.Tensor,
        input_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return ops.mxfp4_moe(
            x,
            self.experts,
            router_logits=router_logits,
            top_k=layer.top_k,
            activations=self.activations,
        )
