"""Humming's MoE from logits to output, with the steps and settings that vLLM gives it."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.kernels.case import Call, Inputs
from benchmarks.peers.folder import import_peer, import_vllm_kernel
from benchmarks.peers.moe_layer import ALPHA, LIMIT, Layer, Projection, round_up
from benchmarks.peers.vllm_routing import align, load_vllm_moe_ops, route

_GATE, _UP = f"fminf(a, {LIMIT}f)", f"fmaxf(fminf(b, {LIMIT}f), -{LIMIT}f)"
# Humming compiles this into the kernel that also quantises.
_ACTIVATION = {
    "activation_type": "binary_interleaved",
    "activation_impl": f"__fdividef({_GATE}, 1.f + __expf(-{ALPHA}f * {_GATE})) * ({_UP} + 1.f)",
}


@dataclass(frozen=True)
class _Mode:
    """The activations' type, and how many of them share a scale; 0 is a whole token."""

    dtype: str
    block: int = 0

    def width(self, columns: int) -> int:
        return round_up(columns, self.block or 1)

    def __call__(self, layer: Layer) -> list[Any]:
        gate_up, down = layer.projections
        hidden, intermediate = self.width(gate_up.columns), self.width(down.columns)
        padded = gate_up.padded(2 * intermediate, hidden), down.padded(down.rows, intermediate)
        return [self._convert(projection) for projection in padded]

    def _convert(self, projection: Projection) -> Any:
        converted = import_peer("humming.layer").HummingLayer(
            shape_n=projection.rows,
            shape_k=projection.columns,
            weight_config={"quant_method": "gpt_oss_mxfp4"},
            input_config={"dtype": self.dtype, "group_size": self.block},
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
            num_experts=len(projection.codes),
            has_bias=True,
            torch_dtype=torch.bfloat16,
        )
        for name, tensor in zip(("weight", "weight_scale", "bias"), projection, strict=True):
            setattr(converted, name, torch.nn.Parameter(tensor, requires_grad=False))
        converted.transform()
        return converted


def _tuning(layer: Any, rows: int) -> Any:
    choose = import_peer("humming.tune").get_heuristics_config
    return choose(layer.humming_config, shape_m=rows, gemm_type="indexed")


def _humming(mode: _Mode, inputs: Inputs) -> Call:
    """Padding x to whole blocks is not timed."""
    load_vllm_moe_ops()
    combine = import_vllm_kernel("vllm.model_executor.layers.fused_moe.moe_fused_mul_sum")
    prepare = import_peer("humming.forward").may_process_input
    logits, top_k, hidden = inputs["router_logits"], inputs["top_k"], inputs["x"].shape[1]
    x = pad(inputs["x"], (0, mode.width(hidden) - hidden))
    layers = inputs["layer"].converted(mode)
    rows = len(x) * top_k
    tunings = [_tuning(layer, rows) for layer in layers]
    heights = [config["block_shape"][0] for config in tunings]

    def call() -> Any:
        weights, ids = route(logits, top_k)
        tables = {height: align(ids, logits.shape[1], height) for height in set(heights)}

        def project(which: int, source: Tensor, rows_per_source: int, **activation: str) -> Any:
            layer = layers[which]
            sorted_ids, expert_ids, padded_rows = tables[heights[which]]
            source, block_scales, token_scales = prepare(layer.humming_config, source, **activation)
            return layer(
                source,
                input_scale=block_scales if mode.block else token_scales,
                outputs=x.new_empty(rows, layer.shape_n),
                sorted_ids=sorted_ids,
                expert_ids=expert_ids,
                num_tokens_padded=padded_rows,
                top_k=rows_per_source,
                valid_shape_m=rows,
                compute_config=json.dumps({"gemm_type": "indexed"}),
                tuning_config=json.dumps(tunings[which]),
            )

        parts = project(1, project(0, x, top_k), 1, **_ACTIVATION)
        return combine.moe_fused_mul_sum(parts.view(len(x), top_k, -1), weights, topk_ids=ids)

    return call


in_16_bits = partial(_humming, _Mode("bfloat16"))
in_fp8_by_token = partial(_humming, _Mode("float8e4m3"))
in_fp8_by_block = partial(_humming, _Mode("float8e4m3", 128))
