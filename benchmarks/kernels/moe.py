"""MoE cases from logits to output, named experts/tokens, at gpt-oss's sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any

import torch
from torch import Tensor

from archwheel import ops
from archwheel.ops import reference
from archwheel.selftest.cases import moe_inputs, random_checkpoint
from benchmarks.kernels import OURS, OURS_IN_16_BITS, PORTABLE
from benchmarks.kernels.case import Call, Case, Inputs, Suite, copies_needed
from benchmarks.peers import humming
from benchmarks.peers import moe as peers
from benchmarks.peers.moe_layer import Layer

_TOP_K = 4
# The sweep draws a token count between each two. They are closest where the paths switch.
_SWEEP_TOKENS = (1, 8, 32, 64, 96, 128, 192, 256, 1024, 8192)


def _layer(experts: int, intermediate: int = 2880) -> Layer:
    checkpoint = random_checkpoint(experts, intermediate=intermediate)
    return Layer(checkpoint, ops.Mxfp4Experts.from_checkpoint(*checkpoint))


def _case(layer: Layer, tokens: int, note: str = "", *, skew: float = 0) -> Case:
    experts = layer.experts
    inputs = moe_inputs(tokens, experts, top_k=_TOP_K)
    ranks = torch.arange(1, experts.num_experts + 1, device=experts.device)
    best, ids = (inputs["router_logits"].float() - skew * ranks.log()).topk(_TOP_K)
    # Contenders break ties differently, so the losers are moved well clear of the winners.
    logits = torch.full_like(inputs["router_logits"], -100).scatter_(1, ids, best.bfloat16())

    counts = ids.flatten().bincount(minlength=experts.num_experts)
    used, by_use = int(counts.count_nonzero()), counts.argsort(descending=True)
    weights = 3 * experts.hidden_size * experts.intermediate_size
    bytes_moved = used * weights * 17 // 32 + 4 * inputs["x"].numel()
    flops = 2 * tokens * _TOP_K * weights

    def on_next_experts(copy: int) -> Inputs:
        moved = torch.empty_like(logits)
        moved[:, by_use.roll(-copy * used)] = logits[:, by_use]
        return inputs | {"router_logits": moved, "layer": layer}

    return Case(
        f"{experts.num_experts}/{tokens}{note}",
        [on_next_experts(copy) for copy in range(copies_needed(bytes_moved, flops))],
        bytes_moved,
        flops,
        standard=not note,
    )


def _cases(others: bool) -> Iterator[Case]:
    layer = _layer(32)
    for tokens in (1, 8, 64, 512, 4096):
        yield _case(layer, tokens)
    if others:
        yield _case(layer, 3, ", small batch")
        yield _case(layer, 200, ", skewed", skew=1)
        yield _case(layer, 1500, ", skewed", skew=1)
    layer = _layer(128)
    for tokens in (1, 64, 4096):
        yield _case(layer, tokens)
    if others:
        yield _case(layer, 1000, ", skewed", skew=1)
        yield _case(_layer(128, intermediate=768), 16, ", I 768")


def _mxfp8_cases(others: bool) -> Iterator[Case]:
    for layer in map(_layer, (32, 128)):
        for tokens in (1, 8, 64, 128, 256, 512, 1024, 2048) if others else ():
            yield replace(_case(layer, tokens), standard=False)
        yield _case(layer, 4096)


def _sweep(draw: Random) -> Iterator[Case]:
    """For each model and shard, token counts on both sides of the switch between the paths."""
    for experts, intermediate in ((32, 2880), (32, 1440), (128, 2880), (128, 736)):
        layer = _layer(experts, intermediate)
        for low, high in pairwise(_SWEEP_TOKENS):
            tokens = round(low * (high / low) ** draw.random())
            skew = draw.choice([0, 0.5, 1])
            case = _case(layer, tokens, f", I {intermediate}, skew {skew}", skew=skew)
            yield replace(case, standard=True)


def _op_arguments(inputs: Inputs) -> Inputs:
    """Without the layer, from which the peers make their own weights."""
    return {name: value for name, value in inputs.items() if name != "layer"}


def _ours(inputs: Inputs, **options: Any) -> Call:
    return partial(ops.mxfp4_moe, **_op_arguments(inputs), **options)


def _references(inputs: Inputs, activations: Sequence[str | None] = (None,)) -> list[Tensor]:
    return [reference.mxfp4_moe(**_op_arguments(inputs), activations=each) for each in activations]


SUITE = Suite(
    "mxfp4_moe",
    _references,
    _cases,
    {
        OURS: partial(_ours, backend="cuda"),
        PORTABLE: partial(_ours, backend="cuda:sm80"),
        "triton-fallback": partial(_ours, backend="triton"),
        "grouped-mm": peers.grouped_mm,
        "matmul-ogs": peers.matmul_ogs,
        "humming": humming.in_16_bits,
        "marlin": peers.marlin,
    },
    _sweep,
)
MXFP8_SUITE = Suite(
    "mxfp8_activations",
    # The option leaves small batches in 16 bits.
    partial(_references, activations=(None, "mxfp8")),
    _mxfp8_cases,
    {
        OURS: partial(_ours, backend="cuda", activations="mxfp8"),
        OURS_IN_16_BITS: partial(_ours, backend="cuda"),
        "humming-fp8": [humming.in_fp8_by_token, humming.in_fp8_by_block],
    },
)
