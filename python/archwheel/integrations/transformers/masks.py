"""Turns transformers' description of a mask into the lengths and page table of `sink_attention`.

The op takes no mask and no first key. So a padded batch reads the cache as pages of one token, and
the page table lists each row's visible tokens: nothing is copied, and no length reaches the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from archwheel.errors import InputError

USE_EAGER = 'Pass attn_implementation="eager" to from_pretrained; the experts stay 4-bit.'

MaskFunction = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class VisibleKeys(NamedTuple):
    """What travels in place of a mask; made once per step and kind of layer."""

    cu_seqlens_q: torch.Tensor
    seqlens_k: torch.Tensor
    # Offsets, in tokens, into a contiguous [batch, heads, slots, dim] cache.
    # None when every row sees its first `seqlens_k` slots.
    token_table: torch.Tensor | None
    slots: int

    def contiguous(self) -> "VisibleKeys":
        """`generate` calls this on every mask in transformers 5.18 to 5.23."""
        return self


def describe_visible_keys(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor,
    kv_offset: int,
    mask_function: MaskFunction,
    attention_mask: torch.Tensor | None,
    config: Any,
    device: torch.device,
    use_vmap: bool = False,
    local_size: int | None = None,
    **_: Any,
) -> VisibleKeys:
    """The function for transformers' `AttentionMaskInterface`."""
    if use_vmap or not getattr(config, "is_causal", True):
        raise InputError(
            f"archwheel's attention is causal, and takes no custom mask function. {USE_EAGER}"
        )
    if attention_mask is not None and attention_mask.ndim != 2:
        raise InputError(f"attention_mask must be [batch, tokens] for archwheel. {USE_EAGER}")

    cu_seqlens_q = torch.arange(batch_size + 1, dtype=torch.int32, device=device) * q_length
    positions = torch.arange(kv_offset, kv_offset + kv_length, device=device)
    written = (positions < q_offset + q_length).expand(batch_size, kv_length)
    real = None if attention_mask is None else _real_tokens(attention_mask, kv_offset, kv_length)

    if q_length > 1:
        _require_plain_causal(mask_function, batch_size, q_offset, q_length, device)
        visible = written if real is None else _from_first_real_token(real, written)
        if real is None or (can_ask_host(visible) and torch.equal(visible, written)):
            return VisibleKeys(cu_seqlens_q, _count(written), None, kv_length)
    elif real is None:
        return VisibleKeys(cu_seqlens_q, _count(written), None, kv_length)
    else:
        # One query can have any set of keys. Padding counts toward the window, as it does in stock.
        visible = written & real
        if local_size is not None:
            visible &= positions > q_offset - local_size

    row_stride = config.num_key_value_heads * kv_length
    row_starts = torch.arange(batch_size, device=device)[:, None] * row_stride
    visible_first = torch.argsort(~visible, dim=1, stable=True)
    return VisibleKeys(cu_seqlens_q, _count(visible), (row_starts + visible_first).int(), kv_length)


def _real_tokens(attention_mask: torch.Tensor, kv_offset: int, kv_length: int) -> torch.Tensor:
    """The padding mask over the cache's slots; a static cache is longer than the mask."""
    real = attention_mask[:, kv_offset : kv_offset + kv_length]
    return torch.nn.functional.pad(real, (0, kv_length - real.shape[1]))


def _from_first_real_token(real: torch.Tensor, written: torch.Tensor) -> torch.Tensor:
    """Drops left padding. Right padding stays, to align keys with queries; causality hides it."""
    run_starts = real & ~torch.nn.functional.pad(real[:, :-1], (1, 0))
    _require(
        (_count(run_starts & written) <= 1).all(),
        "archwheel's attention cannot read several new tokens when a row has padding between "
        f"real tokens. Pad on the left or the right only. Otherwise: {USE_EAGER}",
    )
    return (real.cumsum(dim=1) > 0) & written


def _require_plain_causal(
    mask_function: MaskFunction,
    batch_size: int,
    q_offset: int | torch.Tensor,
    q_length: int,
    device: torch.device,
) -> None:
    """Packed sequences and bidirectional blocks both show between some two neighbouring tokens."""
    rows = torch.arange(batch_size, device=device)[:, None]
    head = torch.zeros_like(rows)
    earlier = torch.arange(q_length - 1, device=device)[None] + q_offset
    sees_previous = mask_function(rows, head, earlier + 1, earlier)
    sees_next = mask_function(rows, head, earlier, earlier + 1)
    _require(
        (sees_previous & ~sees_next).all(),
        "archwheel's attention takes one causal sequence a row, not packed sequences or "
        f"bidirectional blocks. Put each sequence in its own row. Otherwise: {USE_EAGER}",
    )


def _require(condition: torch.Tensor, message: str) -> None:
    if not can_ask_host(condition):
        torch._assert_async(condition, message)
    elif not condition:
        raise InputError(message)


def can_ask_host(tensor: torch.Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _count(flags: torch.Tensor) -> torch.Tensor:
    return flags.sum(dim=1, dtype=torch.int32)
