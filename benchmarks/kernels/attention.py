"""Attention cases: d is decode batch x context, p is prefill, w is a window of 128."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from archwheel import ops
from archwheel.ops import reference
from archwheel.selftest.cases import attention_inputs
from benchmarks.kernels import OURS, OURS_IN_16_BITS, PORTABLE
from benchmarks.kernels.case import Call, Case, Contender, Inputs, Suite, copies_needed
from benchmarks.peers import attention as peers

_WINDOW = 128
_LONGEST_CONTEXT = 131072
_SWEEP_ROUNDS = 8
# One scale for keys and values, since XQA takes no more.
_FP8_SCALE = 1 / 64

Lengths = Sequence[tuple[int, int]]


def _case(
    name: str,
    lengths: Lengths,
    *,
    standard: bool = True,
    loose_bound: bool = False,
    float8: bool = False,
    **options: Any,
) -> Case:
    def make(seed: int) -> Inputs:
        inputs = attention_inputs(lengths, seed=seed, sink_dtype=torch.bfloat16, **options)
        for cache in "kv":
            # Not every peer survives NaN in unused slots.
            values = inputs[cache].nan_to_num_()
            if float8:
                inputs[cache] = values.div_(_FP8_SCALE).to(torch.float8_e4m3fn)
                inputs[f"{cache}_scale"] = torch.full_like(values[0, 0, :, 0].float(), _FP8_SCALE)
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
    cost = 2 * (first["q"].nbytes + keys_read * key_bytes), 4 * scores * heads * head_dim
    return Case(name, [first, *map(make, range(1, copies_needed(*cost)))], *cost, standard)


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


def _fp8_cases(others: bool) -> Iterator[Case]:
    """The standard ones are bound by bandwidth."""
    case = partial(_case, float8=True)
    for batch, keys in ((8, 32768), (32, 4096), (64, 8192), (128, 1024)):
        yield case(f"d{batch}x{keys}", [(1, keys)] * batch)
    if others:
        for keys in (4096, 32768):
            yield case(f"d1x{keys}", [(1, keys)], standard=False)
        for keys in (1024, 8192):
            yield case(f"p{keys}", [(keys, keys)], standard=False)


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


def _references(inputs: Inputs) -> list[Tensor]:
    return [reference.sink_attention(**inputs)]


def _ours(backend: str, inputs: Inputs) -> Call:
    return partial(ops.sink_attention, **inputs, backend=backend)


def _ours_on_16_bits(inputs: Inputs) -> Call:
    widened = {cache: inputs[cache].bfloat16().mul_(_FP8_SCALE) for cache in "kv"}
    return _ours("cuda", inputs | widened | {"k_scale": None, "v_scale": None})


# Its own choice of splits, and the bound that vLLM gives it in a CUDA graph.
_FA3_SETTINGS: list[Contender] = [partial(peers.flash_attention_3, splits=most) for most in (0, 32)]

SUITE = Suite(
    "sink_attention",
    _references,
    _cases,
    {
        OURS: partial(_ours, "cuda"),
        PORTABLE: partial(_ours, "cuda:sm80"),
        "triton-fallback": partial(_ours, "triton"),
        "torch-flash": peers.torch_flash,
        "fa3": _FA3_SETTINGS,
        "fa4": [peers.flash_attention_4, peers.flash_attention_4_with_low_tiles],
        "vllm-triton": peers.vllm_triton,
        "xqa": peers.xqa,
    },
    _sweep,
)
FP8_SUITE = Suite(
    "fp8_cache",
    _references,
    _fp8_cases,
    {
        OURS: partial(_ours, "cuda"),
        OURS_IN_16_BITS: _ours_on_16_bits,
        "fa3-fp8": _FA3_SETTINGS,
        "xqa": peers.xqa,
        "xqa-fp8": partial(peers.xqa, fp8_products=True),
    },
)
