"""Fused-A cases: DeepSeek-V3's projection, named by the number of tokens."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from random import Random
from unittest.mock import patch

import torch
from torch import Tensor

from archwheel import ops
from archwheel.ops import reference
from archwheel.selftest.cases import gemm_inputs
from benchmarks.kernels import OURS
from benchmarks.kernels.case import Call, Case, Inputs, Suite, copies_needed
from benchmarks.peers.folder import load_vllm_library


def _case(m: int, n: int = 2112, k: int = 7168, *, standard: bool = True) -> Case:
    cost = 2 * (n * k + m * k + m * n), 2 * m * n * k
    copies = [gemm_inputs(m, n, k, seed=seed) for seed in range(copies_needed(*cost))]
    name = f"M {m}" if standard else f"M {m}, {n}x{k}"
    return Case(name, copies, *cost, standard)


def _cases(others: bool) -> Iterator[Case]:
    for m in (1, 8, 16):
        yield _case(m)
    if others:
        for n, k in ((2048, 2048), (2624, 6144), (7168, 384)):
            yield _case(4, n, k, standard=False)


def _sweep(draw: Random) -> Iterator[Case]:
    """gpt-oss's two attention projections and its output head, whole and sharded."""
    for shards in (1, 2, 8):
        for n, k in ((5120 // shards, 2880), (2880, 4096 // shards), (201216 // shards, 2880)):
            yield replace(_case(draw.randint(1, 16), n, k, standard=False), standard=True)


def _ours_serial(inputs: Inputs) -> Call:
    def call() -> Tensor:
        with patch.dict(os.environ, ARCHWHEEL_DEPENDENT_LAUNCH="0"):
            return ops.fused_a_gemm(**inputs, backend="cuda")

    return call


def _vllm(inputs: Inputs, dependent_launch: bool) -> Call:
    load_vllm_library("_C_stable_libtorch")
    x, weight = inputs["x"], inputs["weight"]

    def call() -> Tensor:
        out = x.new_empty(len(x), len(weight))
        torch.ops._C.dsv3_fused_a_gemm(out, x, weight.T, dependent_launch)
        return out

    return call


SUITE = Suite(
    "fused_a_gemm",
    lambda inputs: [reference.fused_a_gemm(**inputs)],
    _cases,
    {
        OURS: lambda inputs: partial(ops.fused_a_gemm, **inputs, backend="cuda"),
        "archwheel-serial": _ours_serial,
        "cublas": lambda inputs: partial(torch.mm, inputs["x"], inputs["weight"].T),
        "vllm": partial(_vllm, dependent_launch=True),
        "vllm-serial": partial(_vllm, dependent_launch=False),
    },
    _sweep,
)
