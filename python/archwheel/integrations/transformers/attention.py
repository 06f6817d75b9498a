"""transformers' attention call, served by `ops.sink_attention`."""

from typing import Any

import torch

from archwheel import ops
from archwheel.errors import InputError

from .masks import USE_EAGER, VisibleKeys

NAME = "archwheel"


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    s_aux: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """For transformers' `AttentionInterface`; tensors are [batch, heads, tokens, dim]."""
    if s_aux is None:
        raise InputError(
            f"archwheel's attention is for gpt-oss, and {type(module).__name__} has no sinks. "
            "Load this model with another attn_implementation."
        )
    if not isinstance(attention_mask, VisibleKeys):
        raise _unsupported("a prepared 4-D mask or continuous batching")
    if options.get("output_attentions"):
        raise _unsupported("output_attentions")
    if options.get("cu_seq_lens_q") is not None:
        raise _unsupported("packed sequences")
    if dropout:
        raise _unsupported("dropout")
    if key.shape[2] != attention_mask.slots:
        raise InputError(
            f"attention_mask describes {attention_mask.slots} keys, but the layer has "
            f"{key.shape[2]}. Pass a mask that covers the cached tokens and the new ones."
        )

    cu_seqlens_q, seqlens_k, token_table, _ = attention_mask
    # The wrapper hides overlapping views from the compiler; eager calls skip its overhead.
    run = _attend_opaquely if torch.compiler.is_compiling() else _attend
    return run(
        query, key, value, s_aux, cu_seqlens_q, seqlens_k, token_table, sliding_window, scaling
    ), None


def _unsupported(what: str) -> InputError:
    return InputError(f"archwheel's attention does not support {what}. {USE_EAGER}")


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sinks: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    seqlens_k: torch.Tensor,
    token_table: torch.Tensor | None,
    window: int | None,
    scale: float | None,
) -> torch.Tensor:
    batch, heads, q_length, dim = query.shape
    pages = _one_page_a_row if token_table is None else _one_page_a_token
    out = ops.sink_attention(
        query.transpose(1, 2).contiguous().view(batch * q_length, heads, dim),
        pages(key),
        pages(value),
        sinks,
        cu_seqlens_q=cu_seqlens_q,
        seqlens_k=seqlens_k,
        max_seqlen_q=q_length,
        max_seqlen_k=key.shape[2],
        block_table=token_table,
        window=window,
        scale=scale,
    )
    return out.view(batch, q_length, heads, dim)


_attend_opaquely = torch.library.custom_op(
    "archwheel_transformers::attend", _attend, mutates_args=()
)


@_attend_opaquely.register_fake
def _(query: torch.Tensor, *_: object) -> torch.Tensor:
    return query.new_empty(query.transpose(1, 2).shape)


def _one_page_a_row(cache: torch.Tensor) -> torch.Tensor:
    return (cache if cache.stride(-1) == 1 else cache.contiguous()).transpose(1, 2)


def _one_page_a_token(cache: torch.Tensor) -> torch.Tensor:
    """Page `row * heads * slots + slot` is that token. The pages in between are never listed."""
    batch, heads, slots, dim = cache.shape
    pages = (batch - 1) * heads * slots + slots
    return cache.contiguous().as_strided((pages, 1, heads, dim), (dim, dim, slots * dim, 1))
