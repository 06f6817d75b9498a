"""Attention cases: d is decode batch x context, p is prefill, w is a window of 128."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from archwheel import ops
from archwheel.selftest.cases import attention_inputs
from benchmarks.kernels import OURS
from benchmarks.kernels.case import Case, Inputs, Suite, copies_needed
from benchmarks.peers import attention as peers

_WINDOW = 128
_LONGEST_CONTEXT = 131072
_SWEEP_ROUNDS = 8

Lengths = Sequence[tuple[int, int]]


def _case(
    name: str, lengths: Lengths, *, standard: bool = True, loose_bound: bool = False, **options: Any
) -> Case:
    def make(seed: int) -> Inputs:
        inputs = attention_inputs(lengths, seed=seed, sink_dtype=torch.bfloat16, **options)
        # Not every peer survives NaN in unused slots.
        for cache in "kv":
            inputs[cache] = inputs[cache].bfloat16().nan_to_num_().to(inputs[cache].dtype)
        if loose_bound:
            table, pages = inputs["block_table"], _LONGEST_CONTEXT // inputs["k"].shape[1]
            inputs["block_table"] = torch.nn.functional.pad(table, (0, pages - table.shape[1]))
            inputs["max_seqlen_k"] = _LONGEST_CONTEXT
        return inputs

    first = make(0)
    _, heads, head_dim = first["q"].shape
    window = first["window"] or _LONGEST_CONTEXT
    keys_read = sum(min(keys, window + queries - 1) for queries, keys in lengths)
    scores = sum(min(keys - i, window) for queries, keys in lengths for i in range(queries))
    key_bytes = first["k"].shape[2] * head_dim * first["k"].itemsize
    bytes_moved = 2 * (first["q"].nbytes + keys_read * key_bytes)
    copies = [first, *map(make, range(1, copies_needed(bytes_moved)))]
    return Case(name, copies, bytes_moved, 4 * scores * heads * head_dim, standard)


def _cases(others: bool) -> Iterator[Case]:
    yield _case("d1x4096", [(1, 4096)])
    yield _case("d1x32768", [(1, 32768)])
    yield _case("d32x4096", [(1, 4096)] * 32)
    yield _case("d128x1024", [(1, 1024)] * 128)
    yield _case("d32x4096w", [(1, 4096)] * 32, window=_WINDOW)
    yield _case("p1024", [(1024, 1024)])
    yield _case("p8192", [(8192, 8192)])
    yield _case("p8192w", [(8192, 8192)], window=_WINDOW)
    if not others:
        return
    other = partial(_case, standard=False)
    draw = random.Random(0)
    ragged = [(1, int(2 ** draw.uniform(6, 14))) for _ in range(48)]
    yield other("d48 ragged", ragged)
    yield other("d8x2000, bound 131072", [(1, 2000)] * 8, loose_bound=True)
    yield other("d16x3000, pages of 64", [(1, 3000)] * 16, page_size=64)
    yield other("p3000, pages of 64", [(3000, 3000)], page_size=64)
    yield other("mixed batch", [(700, 700), (300, 5000), *ragged[:24]])
    yield other("d32x4096, 8 heads", [(1, 4096)] * 32, heads=8, kv_heads=1)
    yield other("p2048, D 128", [(2048, 2048)], heads=32, head_dim=128)
    yield other("d1x32768, FP8", [(1, 32768)], float8=True)
    yield other("d32x4096, FP8", [(1, 4096)] * 32, float8=True)
    yield other("d128x1024, FP8", [(1, 1024)] * 128, float8=True)
    yield other("p8192, FP8", [(8192, 8192)], float8=True)


def _sweep(draw: random.Random) -> Iterator[Case]:
    """Steps of a server, on each shard of tensor parallelism 1 to 8."""

    def between(low: int, high: int) -> int:
        return round(low * (high / low) ** draw.random())

    def running(queries: int, most: int) -> list[tuple[int, int]]:
        typical = between(512, 32768)
        count = between(1, min(most, 400_000 // typical))
        return [(queries, between(typical // 2, 2 * typical)) for _ in range(count)]

    def chunk() -> tuple[int, int]:
        queries = between(64, 4096)
        return queries, queries + between(256, 32768)

    kinds: dict[str, Callable[[], Lengths]] = {
        "decode": lambda: running(1, 128),
        "drafts": lambda: running(draw.randint(2, 8), 64),
        "prompts": lambda: [(between(128, 4096),) * 2 for _ in range(between(1, 4))],
        "chunk": lambda: [chunk()],
        "mixed": lambda: [chunk(), *running(1, 64)],
    }
    for kind in [*kinds] * _SWEEP_ROUNDS:
        lengths, shards = kinds[kind](), draw.choice([1, 1, 2, 4, 8])
        window = draw.choice([None, None, _WINDOW])
        queries, keys = map(max, zip(*lengths, strict=True))
        name = f"{kind} {len(lengths)}x{queries}x{keys}{'w' * bool(window)}, TP {shards}"
        yield _case(name, lengths, heads=64 // shards, kv_heads=8 // shards, window=window)


SUITE = Suite(
    "sink_attention",
    _cases,
    _sweep,
    {
        OURS: lambda inputs: partial(ops.sink_attention, **inputs, backend="cuda"),
        "triton-fallback": lambda inputs: partial(ops.sink_attention, **inputs, backend="triton"),
        "torch-flash": peers.torch_flash,
        "fa3": peers.flash_attention_3,
        "vllm-triton": peers.vllm_triton,
        "xqa": peers.xqa,
    },
)
