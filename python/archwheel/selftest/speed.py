"""Each op's speed at gpt-oss's sizes, as a share of what the card itself reaches."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from archwheel import ops
from archwheel.ops.activations import MXFP8
from archwheel.ops.dispatcher import quantises
from archwheel.selftest import cases
from archwheel.selftest.cases import Inputs
from archwheel.selftest.timing import Replay, card_ceilings, median_times

_TOP_K = 4


class _Workload(NamedTuple):
    name: str
    # Together they are far larger than any L2 cache.
    copies: list[Inputs]
    bytes_moved: int
    flops: int


def _gemm_workloads(backend: str) -> Iterator[_Workload]:
    copies = [cases.gemm_inputs(1, 5120, 2880, seed=seed) for seed in range(16)]
    weight = copies[0]["weight"]
    yield _Workload("1 token", copies, weight.nbytes, 2 * weight.numel())


def _attention_workloads(backend: str) -> Iterator[_Workload]:
    for name, count, queries in (("decode, 32 x 4096", 32, 1), ("prefill, 4096", 1, 4096)):
        copies = [cases.attention_inputs([(queries, 4096)] * count, seed=seed) for seed in (0, 1)]
        q, k = copies[0]["q"], copies[0]["k"]
        mean_keys = 4096 - queries // 2
        yield _Workload(name, copies, 2 * (q.nbytes + k.nbytes), 4 * q.numel() * mean_keys)


def _moe_workloads(backend: str) -> Iterator[_Workload]:
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint())
    weights = 3 * experts.hidden_size * experts.intermediate_size
    for tokens in (64, 4096):
        inputs = cases.moe_inputs(tokens, experts, top_k=_TOP_K)
        flops = 2 * tokens * _TOP_K * weights
        work = _Workload(f"{tokens} tokens", [inputs], experts.nbytes, flops)
        yield work
    if quantises(experts.device, backend):
        yield work._replace(name=f"{work.name}, {MXFP8}", copies=[inputs | {"activations": MXFP8}])


_WORKLOADS = {
    "fused_a_gemm": _gemm_workloads,
    "sink_attention": _attention_workloads,
    "mxfp4_moe": _moe_workloads,
}


def measure(op: str, backend: str) -> list[dict[str, Any]]:
    """On the current GPU. The shares are of a large copy's and a large matrix product's rates."""
    ceilings, rows = card_ceilings(), []
    for work in _WORKLOADS[op](backend):
        calls = [partial(getattr(ops, op), **inputs, backend=backend) for inputs in work.copies]
        (time,) = median_times({op: Replay(calls, ceilings.floor_us(work))}).values()
        rows.append(
            {
                "case": work.name,
                "microseconds": time,
                "bandwidth_share": work.bytes_moved / time / 1e6 / ceilings.terabytes_per_second,
                "rate_share": work.flops / time / 1e6 / ceilings.teraflops_per_second,
            }
        )
    torch.cuda.empty_cache()
    return rows
