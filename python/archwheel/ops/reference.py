"""The three ops in plain PyTorch. Each takes the public op's arguments and returns float32.

Attention and the MoE read lengths and routing on the host, so a CUDA graph cannot capture them.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor

from archwheel.errors import InputError
from archwheel.ops.activations import check_activations
from archwheel.ops.experts import Mxfp4Experts
from archwheel.ops.packing import BLOCK

# Queries are taken in chunks of at most this many scores (256 MiB), whatever the context length.
_SCORES_PER_CHUNK = 2**26


def fused_a_gemm(x: Tensor, weight: Tensor, *, bias: Tensor | None = None) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        product = x.float() @ weight.float().T
    return product if bias is None else product + bias


def sink_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor,
    *,
    cu_seqlens_q: Tensor,
    seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    block_table: Tensor | None = None,
    window: int | None = None,
    scale: float | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
) -> Tensor:
    """A query that sees no key, and a row past the last sequence, gives zeros."""
    tokens, heads, head_dim = q.shape
    scale = head_dim**-0.5 if scale is None else scale
    result = torch.zeros(q.shape, dtype=torch.float32, device=q.device)
    spans = _query_spans(cu_seqlens_q, tokens, max_seqlen_q)
    lengths = _key_lengths(seqlens_k, k, block_table, max_seqlen_k)
    for sequence, ((start, end), length) in enumerate(zip(spans, lengths, strict=True)):
        chunk = max(1, _SCORES_PER_CHUNK // max(1, heads * length))
        # Queries are aligned to the end of the keys; those before the first key see nothing.
        for first in range(max(start, end - length), end, chunk):
            last = min(first + chunk, end)
            first_position = length - (end - first)
            first_key = 0 if window is None else max(0, first_position - window + 1)
            positions = torch.arange(first_key, length - (end - last), device=q.device)
            slots = _slots(sequence, positions, k, block_table)
            distance = positions[first_position - first_key :, None] - positions
            hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
            keys, values = _read(k, slots, k_scale), _read(v, slots, v_scale)
            result[first:last] = _attend(q[first:last], keys, values, sinks, hidden, scale)
    return result


def _read(
    cache: Tensor, slots: tuple[Tensor | int, Tensor], scale: Tensor | float | None
) -> Tensor:
    # As bytes, since not every device can index 8-bit floats.
    entries = (
        cache.view(torch.uint8)[slots].view(cache.dtype) if cache.itemsize == 1 else cache[slots]
    )
    if scale is None:
        return entries.float()
    return entries.float() * torch.as_tensor(scale, device=cache.device).reshape(-1, 1)


def _attend(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, hidden: Tensor, scale: float) -> Tensor:
    kv_heads = k.shape[1]
    grouped = q.float().unflatten(1, (kv_heads, -1)) * scale
    with torch.autocast(q.device.type, enabled=False):
        scores = torch.einsum("qhgd,khd->hgqk", grouped, k).masked_fill_(hidden, -math.inf)
        sink = sinks.float().view(kv_heads, -1, 1, 1)
        peak = torch.maximum(scores.amax(-1, keepdim=True), sink)
        weights = scores.sub_(peak).exp_()
        weights /= weights.sum(-1, keepdim=True) + (sink - peak).exp()
        return torch.einsum("hgqk,khd->qhgd", weights, v).flatten(1, 2)


def _query_spans(cu_seqlens_q: Tensor, tokens: int, max_seqlen_q: int) -> list[tuple[int, int]]:
    spans = list(pairwise(cu_seqlens_q.tolist()))
    for start, end in spans:
        if not 0 <= start <= end <= tokens:
            raise InputError(
                f"`cu_seqlens_q` must rise from 0 to at most the {tokens} rows of `q`; "
                f"got {start} then {end}"
            )
        if end - start > max_seqlen_q:
            raise InputError(f"`max_seqlen_q` must be at least {end - start}; got {max_seqlen_q}")
    return spans


def _key_lengths(
    seqlens_k: Tensor, k: Tensor, block_table: Tensor | None, max_seqlen_k: int
) -> list[int]:
    capacity = k.shape[1] * (1 if block_table is None else block_table.shape[1])
    lengths: list[int] = seqlens_k.tolist()
    for length in lengths:
        if not 0 <= length <= capacity:
            raise InputError(
                f"`seqlens_k` must be from 0 to the {capacity} slots of a sequence; got {length}"
            )
        if length > max_seqlen_k:
            raise InputError(f"`max_seqlen_k` must be at least {length}; got {max_seqlen_k}")
    return lengths


def _slots(
    sequence: int, positions: Tensor, k: Tensor, block_table: Tensor | None
) -> tuple[Tensor | int, Tensor]:
    """The (page, slot) index of each position. No other slot is read: it may hold NaN."""
    if block_table is None:
        return sequence, positions
    page_count, page_size = k.shape[:2]
    pages = block_table[sequence, positions // page_size]
    if ((pages < 0) | (pages >= page_count)).any():
        raise InputError(
            f"`block_table` must name pages from 0 to {page_count - 1}; row {sequence} has "
            f"{int(pages.min())} to {int(pages.max())}"
        )
    return pages, positions % page_size


def route(router_logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Each token's best experts, ties going to the lower id, and the softmax over those."""
    logits, ids = router_logits.float().sort(dim=-1, descending=True, stable=True)
    return ids[:, :top_k], logits[:, :top_k].softmax(-1)


def round_to_mxfp8(rows: Tensor) -> Tensor:
    """Each block of 32 as e4m3 times a power of two: the least one under which nothing clips."""
    blocks = rows.float().unflatten(-1, (-1, BLOCK))
    fraction, exponent = torch.frexp(blocks.abs().amax(-1, keepdim=True))
    # e4m3's largest is 448, which is 0.875 * 2^9.
    scale = torch.exp2((exponent - 9 + (fraction > 0.875)).clamp(min=-126).float())
    return torch.flatten((blocks / scale).to(torch.float8_e4m3fn).float() * scale, -2)


def mxfp4_moe(
    x: Tensor,
    experts: Mxfp4Experts,
    *,
    router_logits: Tensor | None = None,
    top_k: int = 4,
    topk_ids: Tensor | None = None,
    topk_weights: Tensor | None = None,
    alpha: float = 1.702,
    limit: float = 7.0,
    activations: str | None = None,
) -> Tensor:
    """One expert is unpacked at a time. An id that names no expert contributes nothing.

    With `activations="mxfp8"`, both projections' inputs pass through `round_to_mxfp8`.
    """
    as_input = round_to_mxfp8 if check_activations(activations) else Tensor.float
    if router_logits is not None:
        topk_ids, topk_weights = route(router_logits, top_k)
    if topk_ids is None or topk_weights is None:
        raise InputError("pass `router_logits`, or both `topk_ids` and `topk_weights`")
    result = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
    for expert in topk_ids.unique().tolist():
        if not 0 <= expert < experts.num_experts:
            continue
        chosen = topk_ids == expert
        rows = chosen.any(-1).nonzero().flatten()
        share = topk_weights.float().where(chosen, 0).sum(-1, keepdim=True)[rows]
        gate_up, gate_up_bias, down, down_bias = experts.unpack(expert)
        with torch.autocast(x.device.type, enabled=False):
            hidden = torch.addmm(gate_up_bias, as_input(x[rows]), gate_up.T)
            gate = hidden[:, 0::2].clamp(max=limit)
            up = hidden[:, 1::2].clamp(-limit, limit)
            activated = gate * torch.sigmoid(alpha * gate) * (up + 1)
            result[rows] += share * torch.addmm(down_bias, as_input(activated), down.T)
    return result
