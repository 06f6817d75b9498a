"""MoE cases from logits to output, named experts/tokens, at gpt-oss's sizes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from random import Random

import torch

from archwheel import ops
from archwheel.selftest.cases import moe_inputs, random_checkpoint
from benchmarks.kernels import OURS
from benchmarks.kernels.case import Call, Case, Inputs, Suite, copies_needed, op_arguments
from benchmarks.peers import moe as peers
from benchmarks.peers.moe_layer import Layer

_TOP_K = 4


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

    def on_next_experts(copy: int) -> Inputs:
        moved = torch.empty_like(logits)
        moved[:, by_use.roll(-copy * used)] = logits[:, by_use]
        return inputs | {"router_logits": moved, "layer": layer}

    return Case(
        f"{experts.num_experts}/{tokens}{note}",
        [on_next_experts(copy) for copy in range(copies_needed(bytes_moved))],
        bytes_moved,
        2 * tokens * _TOP_K * weights,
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


def _sweep(draw: Random) -> Iterator[Case]:
    """For each model and shard, token counts on both sides of the switch between the paths."""
    for experts, intermediate in ((32, 2880), (32, 1440), (128, 2880), (128, 736)):
        layer = _layer(experts, intermediate)
        for low, high in pairwise((1, 8, experts, 2 * experts, 4 * experts, 8 * experts, 8192)):
            tokens = round(low * (high / low) ** draw.random())
            skew = draw.choice([0, 0.5, 1])
            case = _case(layer, tokens, f", I {intermediate}, skew {skew}", skew=skew)
            yield replace(case, standard=True)


def _ours(backend: str, inputs: Inputs) -> Call:
    return partial(ops.mxfp4_moe, **op_arguments(inputs), backend=backend)


SUITE = Suite(
    "mxfp4_moe",
    _cases,
    _sweep,
    {
        OURS: partial(_ours, "cuda"),
        "triton-fallback": partial(_ours, "triton"),
        "grouped-mm": peers.grouped_mm,
        "matmul-ogs": peers.matmul_ogs,
        "humming": peers.humming,
        "marlin": peers.marlin,
    },
)
