"""Writes a step's keys and values into a paged cache, 16-bit or e4m3, on every SM.

vLLM's compiled writer exists only for the SMs of its own wheel, and its Triton writer has no e4m3
before SM 8.9. This one can apply RoPE on the way, which saves a decode step two kernels a layer.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from archwheel.triton_kernels.dependent_launch import (
    allow_next_kernel,
    launch_options,
    wait_for_previous_kernel,
)


class Rotation(NamedTuple):
    """RoPE that pairs each channel with the one half a head away."""

    positions: torch.Tensor
    cosines_then_sines: torch.Tensor  # [positions, dim]
    query: torch.Tensor  # [tokens, heads, dim]
    rotated_query: torch.Tensor  # contiguous, and written


def write_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_pages: torch.Tensor,
    value_pages: torch.Tensor,
    slots: torch.Tensor,
    k_scale: torch.Tensor,
    v_scale: torch.Tensor,
    rotation: Rotation | None = None,
) -> None:
    """Token `i` of `[tokens, heads, dim]` goes to `slots[i]`, or nowhere if that is negative.

    Pages are `[pages, page_size, heads, dim]`, with equal strides. Pages of bytes get the e4m3 of
    each number divided by its scale, which has one entry or one for each head. With
    `rotation`, the keys are rotated first, and so are its queries.
    """
    _, page_size, heads, dim = key_pages.shape
    query = key if rotation is None else rotation.query
    write_kernel[(len(slots),)](
        key,
        value,
        key_pages,
        value_pages,
        slots,
        k_scale,
        v_scale,
        *(rotation or (None,) * len(Rotation._fields)),
        *query.stride()[:2],
        *key.stride()[:2],
        *value.stride()[:2],
        *key_pages.stride()[:3],
        page_size=page_size,
        heads=heads,
        padded_heads=triton.next_power_of_2(heads),
        query_heads=query.shape[1],
        padded_query_heads=triton.next_power_of_2(query.shape[1]),
        dim=dim,
        scale_count=k_scale.numel(),
        **launch_options(key.device),
    )


@triton.jit
def write_kernel(
    key,
    value,
    key_pages,
    value_pages,
    slots,
    k_scale,
    v_scale,
    positions,
    cosines_then_sines,
    query,
    rotated_query,
    query_token_stride,
    query_head_stride,
    key_token_stride,
    key_head_stride,
    value_token_stride,
    value_head_stride,
    page_stride,
    slot_stride,
    head_stride,
    page_size: tl.constexpr,
    heads: tl.constexpr,
    padded_heads: tl.constexpr,
    query_heads: tl.constexpr,
    padded_query_heads: tl.constexpr,
    dim: tl.constexpr,
    scale_count: tl.constexpr,
    dependent: tl.constexpr,
):
    """One program writes all heads of one token, as `[heads, 2 halves, dim / 2]`."""
    token = tl.program_id(0).to(tl.int64)
    head = tl.arange(0, padded_heads).to(tl.int64)[:, None, None]
    half = tl.arange(0, 2)[None, :, None]
    pair = tl.arange(0, dim // 2)[None, None, :]
    channel, partner = half * (dim // 2) + pair, (1 - half) * (dim // 2) + pair
    # Slots and positions are set before the model's first kernel, so they need no wait.
    slot = tl.load(slots + token).to(tl.int64)
    if positions is not None:
        angles = cosines_then_sines + tl.load(positions + token).to(tl.int64) * dim + pair
        cos, sin = tl.load(angles), tl.load(angles + dim // 2) * (2 * half - 1)
    wait_for_previous_kernel(dependent)
    allow_next_kernel(dependent)

    is_head = head < heads
    key_heads = key + token * key_token_stride + head * key_head_stride
    k = tl.load(key_heads + channel, is_head)
    v = tl.load(value + token * value_token_stride + head * value_head_stride + channel, is_head)
    if positions is not None:
        query_head = tl.arange(0, padded_query_heads)[:, None, None]
        is_query = query_head < query_heads
        queries = query + token * query_token_stride + query_head * query_head_stride
        q = _rotate(tl.load(queries + channel, is_query), queries + partner, is_query, cos, sin)
        k = _rotate(k, key_heads + partner, is_head, cos, sin)
        tl.store(rotated_query + (token * query_heads + query_head) * dim + channel, q, is_query)
    if key_pages.dtype.element_ty == tl.uint8:
        k = _e4m3_bits(tl.div_rn(k.to(tl.float32), tl.load(k_scale + head % scale_count)))
        v = _e4m3_bits(tl.div_rn(v.to(tl.float32), tl.load(v_scale + head % scale_count)))
    place = slot // page_size * page_stride + slot % page_size * slot_stride
    place += head * head_stride + channel
    tl.store(key_pages + place, k, is_head & (slot >= 0))
    tl.store(value_pages + place, v, is_head & (slot >= 0))


@triton.jit
def _rotate(x, partners, mask, cos, signed_sin):
    return x.to(tl.float32) * cos + tl.load(partners, mask).to(tl.float32) * signed_sin


@triton.jit
def _e4m3_bits(x):
    """Rounds to the nearest even, and saturates at 448 as the GPUs' own conversion does."""
    size = tl.minimum(tl.abs(x), 448.0)
    bits = size.to(tl.int32, bitcast=True)
    # Drops 20 of float32's 23 mantissa bits, and moves the exponent's bias from 127 to 7.
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - ((127 - 7) << 3)
    # At 2**14, float32's spacing is e4m3's least, so the addition does the rounding.
    subnormal = (size + 16384.0).to(tl.int32, bitcast=True) & 0xF
    code = tl.where(x == x, tl.where(size < 0.015625, subnormal, normal), 0x7F)
    return (code | ((x.to(tl.int32, bitcast=True) >> 24) & 0x80)).to(tl.uint8)
