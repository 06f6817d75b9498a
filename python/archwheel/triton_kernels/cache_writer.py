"""Writes a step's keys and values into a paged cache, 16-bit or e4m3, on every SM.

vLLM's compiled writer exists only for the SMs of its own wheel, and its Triton writer has no e4m3
before SM 8.9.
"""

import torch
import triton
import triton.language as tl


def write_cache(
    key: torch.Tensor,
    value: torch.Tensor,
    key_pages: torch.Tensor,
    value_pages: torch.Tensor,
    slots: torch.Tensor,
    k_scale: torch.Tensor,
    v_scale: torch.Tensor,
) -> None:
    """Token `i` of `[tokens, heads, dim]` goes to `slots[i]`, or nowhere if that is negative.

    Pages are `[pages, page_size, heads, dim]`, with equal strides. Pages of bytes get the e4m3 of
    each number divided by its scale, which has one entry or one for each head.
    """
    _, page_size, heads, dim = key_pages.shape
    write_kernel[(len(slots),)](
        key,
        value,
        key_pages,
        value_pages,
        slots,
        k_scale,
        v_scale,
        *key.stride()[:2],
        *value.stride()[:2],
        *key_pages.stride()[:3],
        page_size=page_size,
        heads=heads,
        padded_heads=triton.next_power_of_2(heads),
        dim=dim,
        scale_count=k_scale.numel(),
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
    dim: tl.constexpr,
    scale_count: tl.constexpr,
):
    """One program writes all heads of one token."""
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + token).to(tl.int64)
    head = tl.arange(0, padded_heads).to(tl.int64)[:, None]
    channel = tl.arange(0, dim)[None, :]
    is_head = head < heads
    k = tl.load(key + token * key_token_stride + head * key_head_stride + channel, is_head)
    v = tl.load(value + token * value_token_stride + head * value_head_stride + channel, is_head)
    if key_pages.dtype.element_ty == tl.uint8:
        k = _e4m3_bits(tl.div_rn(k.to(tl.float32), tl.load(k_scale + head % scale_count)))
        v = _e4m3_bits(tl.div_rn(v.to(tl.float32), tl.load(v_scale + head % scale_count)))
    place = slot // page_size * page_stride + slot % page_size * slot_stride
    place += head * head_stride + channel
    tl.store(key_pages + place, k, is_head & (slot >= 0))
    tl.store(value_pages + place, v, is_head & (slot >= 0))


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
