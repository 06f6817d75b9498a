"""Seeded inputs for the three ops, shared by selftest, the tests and the benchmarks.

Each `*_inputs` gives keyword arguments that suit both the public op and its reference.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from archwheel.ops import proof
from archwheel.ops.activations import MXFP8, min_pairs_per_expert
from archwheel.ops.experts import Mxfp4Experts

Inputs = dict[str, Any]
Device = torch.device | str

# Against float32. A single row is noisier than the whole, but must not hide in a large batch.
ERROR_BOUND = 1e-2
ROW_ERROR_BOUND = 3e-2
MXFP8_ROW_ERROR_BOUND = proof.ROW_ERROR_BOUND

_BLOCK = 32
_SCALE_BIAS = 127
_FP4_RMS = 2.9


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """|actual - expected| / |expected| in the 2-norm. NaN anywhere gives infinity."""
    return worst_row_error(actual.unsqueeze(0), expected.unsqueeze(0))


def worst_row_error(actual: Tensor, expected: Tensor) -> float:
    """The largest relative error of any one token. A row of zeros must be met exactly."""
    if actual.shape != expected.shape:
        raise ValueError(f"shapes differ: {list(actual.shape)} and {list(expected.shape)}")
    if expected.numel() == 0:
        return 0.0
    expected = expected.float().reshape(len(expected), -1)
    distance = (actual.float().reshape(expected.shape) - expected).norm(dim=1)
    errors = torch.where(distance == 0, 0, distance / expected.norm(dim=1))
    return float(errors.nan_to_num(math.inf, math.inf).max())


def assert_close(actual: Tensor, expected: Tensor, row_bound: float = ROW_ERROR_BOUND) -> None:
    error, row_error = relative_error(actual, expected), worst_row_error(actual, expected)
    if error > ERROR_BOUND or row_error > row_bound:
        raise AssertionError(
            f"relative error {error:.1e} (at most {ERROR_BOUND:.0e}), "
            f"in the worst row {row_error:.1e} (at most {row_bound:.2g})"
        )


class _Random:
    def __init__(self, device: Device, seed: int) -> None:
        self._options: Inputs = {
            "device": device,
            "generator": torch.Generator(device).manual_seed(seed),
        }

    def normal(self, *shape: int, dtype: torch.dtype, std: float = 1.0) -> Tensor:
        return torch.randn(shape, dtype=dtype, **self._options).mul_(std)

    def bytes(self, *shape: int, low: int = 0, high: int = 256) -> Tensor:
        return torch.randint(low, high, shape, dtype=torch.uint8, **self._options)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._options)


def gemm_inputs(
    m: int,
    n: int = 2112,
    k: int = 7168,
    *,
    bias: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    device: Device = "cuda",
    seed: int = 0,
) -> Inputs:
    random = _Random(device, seed)
    return {
        "x": random.normal(m, k, dtype=dtype),
        "weight": random.normal(n, k, dtype=dtype, std=max(k, 1) ** -0.5),
    } | ({"bias": random.normal(n, dtype=dtype)} if bias else {})


def attention_inputs(
    lengths: Sequence[tuple[int, int]],
    *,
    heads: int = 64,
    kv_heads: int = 8,
    head_dim: int = 64,
    page_size: int | None = 16,
    window: int | None = None,
    float8: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    sink_dtype: torch.dtype = torch.float32,
    device: Device = "cuda",
    seed: int = 0,
) -> Inputs:
    """A batch with one (queries, keys) pair per sequence; `page_size=None` leaves it unpaged.

    Pages are shuffled, every slot past a sequence's end holds NaN, and the sinks range from
    negligible to dominant, so a kernel that mishandles any of these is far off.
    """
    random = _Random(device, seed)
    query_lengths = [queries for queries, _ in lengths]
    key_lengths = [keys for _, keys in lengths]
    longest = max(key_lengths, default=0)
    slots = page_size or max(longest, 1)
    page_counts = [-(-keys // slots) if page_size else 1 for keys in key_lengths]
    page_total = sum(page_counts)

    def integers(values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    seqlens_k = integers(key_lengths)
    columns = torch.arange(max([1, *page_counts]), device=device)
    used = columns < integers(page_counts)[:, None]
    # Unused entries name a spare last page, which is all NaN.
    table = torch.full(used.shape, page_total, dtype=torch.int32, device=device)
    table[used] = random.permutation(page_total).int() if page_size else integers(range(page_total))
    filled = torch.zeros(page_total + bool(page_size), dtype=torch.int64, device=device)
    filled[table[used]] = (seqlens_k[:, None] - columns * slots)[used]
    unfilled = (torch.arange(slots, device=device) >= filled[:, None])[..., None, None]

    def cache() -> Tensor:
        values = random.normal(len(filled), slots, kv_heads, head_dim, dtype=dtype)
        return values.masked_fill_(unfilled, math.nan)

    largest_sink = math.log(max(1, min(longest, window or longest))) + 3
    sinks = (random.permutation(heads) + 1) * (largest_sink / heads)
    inputs: Inputs = {
        "q": random.normal(sum(query_lengths), heads, head_dim, dtype=dtype, std=1.5),
        "k": cache(),
        "v": cache(),
        "sinks": sinks.to(sink_dtype),
        "cu_seqlens_q": integers([0, *accumulate(query_lengths)]),
        "seqlens_k": seqlens_k,
        "max_seqlen_q": max(query_lengths, default=0),
        "max_seqlen_k": longest,
        "block_table": table if page_size else None,
        "window": window,
    }
    if float8:
        # Each head has its own scales, and the smallest ones use most of e4m3's range.
        for name in "kv":
            scale = (random.permutation(kv_heads) * (3 / kv_heads) + 1) / 64
            stored = inputs[name].div_(scale[:, None]).clamp_(-448, 448).to(torch.float8_e4m3fn)
            inputs |= {name: stored, f"{name}_scale": scale}
    return inputs


def random_checkpoint(
    experts: int = 32,
    hidden: int = 2880,
    intermediate: int = 2880,
    *,
    device: Device = "cuda",
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The arguments of `Mxfp4Experts.from_checkpoint`, scaled so that the clamps often bite."""
    random = _Random(device, seed)

    def projection(rows: int, columns: int, std: float) -> tuple[Tensor, Tensor, Tensor]:
        shape = (experts, rows, columns // _BLOCK)
        middle = _SCALE_BIAS + round(math.log2(std / (_FP4_RMS * math.sqrt(columns))))
        return (
            random.bytes(*shape, _BLOCK // 2),
            random.bytes(*shape, low=middle - 2, high=middle + 2),
            random.normal(experts, rows, dtype=torch.bfloat16),
        )

    return *projection(2 * intermediate, hidden, 4), *projection(hidden, intermediate, 0.25)


def moe_inputs(
    tokens: int,
    experts: Mxfp4Experts,
    *,
    top_k: int = 4,
    given_routing: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    seed: int = 0,
) -> Inputs:
    """Uniform routing: as logits, or with `given_routing` as int32 ids and float32 weights."""
    random = _Random(experts.device, seed)
    inputs = {"x": random.normal(tokens, experts.hidden_size, dtype=dtype), "experts": experts}
    logits = random.normal(tokens, experts.num_experts, dtype=dtype)
    if not given_routing:
        return inputs | {"router_logits": logits, "top_k": top_k}
    best, ids = logits.float().topk(top_k)
    return inputs | {"topk_ids": ids.int(), "topk_weights": best.softmax(-1)}


def mxfp8_inputs(
    experts: Mxfp4Experts, backend: str, *, more_tokens: int = 0, **options: Any
) -> Inputs:
    """From the smallest batch that `backend` quantises. Some experts get far more than others."""
    least = min_pairs_per_expert(backend.removeprefix("cuda:")) * experts.num_experts
    inputs = moe_inputs(-(-least // 4) + more_tokens, experts, top_k=4, **options)
    inputs["router_logits"] += torch.linspace(0, 4, experts.num_experts, device=experts.device)
    return inputs | {"activations": MXFP8}


def with_outliers(x: Tensor, factor: float) -> Tensor:
    """One channel in a hundred is `factor` times the rest, and the whole is as large as it was."""
    sizes = torch.ones(x.shape[1], device=x.device)
    sizes[7::100] = factor
    return (x * sizes / sizes.square().mean().sqrt()).to(x.dtype)
