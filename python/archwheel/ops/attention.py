"""sink_attention: causal attention with one sink per head, over a paged or plain cache."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from archwheel.errors import InputError
from archwheel.ops import reference
from archwheel.ops.arguments import (
    FLOAT_DTYPES,
    check_integer,
    check_no_grad,
    check_number,
    check_out,
    check_tensor,
    prepare_out,
    refuse,
)
from archwheel.ops.dispatcher import Backends, dispatch, dtype_gaps
from archwheel.ops.library import compiled_op, opaque_op, raise_cause
from archwheel.triton_kernels.configs import MAX_HEAD_DIM

CUDA_HEAD_DIMS = (64, 128)
FLOAT8 = torch.float8_e4m3fn

_INT32_MAX = 2**31 - 1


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
    out: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """Attention of packed queries `[tokens, Hq, D]` over a cache `[pages, page_size, Hkv, D]`.

    It is causal, aligned to the end of each sequence's keys, and `window` keeps that many keys.
    `exp(sinks[h])` joins the softmax's denominator. With no `block_table`, page `b` is all of
    sequence `b`. The two `max_` arguments are upper bounds.

    `k` and `v` may be float8_e4m3fn. They then stand for `k * k_scale` and `v * v_scale`, where a
    scale is a number, or a float32 tensor with one entry or one for each KV head.
    """
    tensors = (q, k, v, sinks, cu_seqlens_q, seqlens_k, block_table)
    if is_compiling():
        check_no_grad(q=q, k=k, v=v, sinks=sinks, out=out)
        out = q.new_empty(q.shape) if out is None else out
        scales = [_as_tensor(each, q) for each in (k_scale, v_scale)]
        _opaque(*tensors, max_seqlen_q, max_seqlen_k, window, scale, out, backend, *scales)
        return out

    def check() -> None:
        _check_tensors(*tensors)
        _check_scale("k_scale", k_scale, k)
        _check_scale("v_scale", v_scale, v)
        check_out(out, q.shape, q)

    def run_cuda(variant: str) -> None:
        k_tensor, k_number = _split_scale("k_scale", k_scale, k)
        v_tensor, v_number = _split_scale("v_scale", v_scale, v)
        numbers = (max_seqlen_q, max_seqlen_k, window or 0, factor * k_number)
        op = compiled_op("sink_attention")
        op(*tensors, *numbers, result, variant, k_tensor, v_tensor, v_number)

    def run_triton() -> None:
        from archwheel.ops import triton_launch

        scales = [_as_tensor(each, q) for each in (k_scale, v_scale)]
        triton_launch.sink_attention(*tensors, window or _INT32_MAX, factor, result, *scales)

    def run_reference() -> None:
        exact = reference.sink_attention(
            q,
            k,
            v,
            sinks,
            cu_seqlens_q=cu_seqlens_q,
            seqlens_k=seqlens_k,
            max_seqlen_q=max_seqlen_q,
            max_seqlen_k=max_seqlen_k,
            block_table=block_table,
            window=window,
            scale=factor,
            k_scale=k_scale,
            v_scale=v_scale,
        )
        result.copy_(exact)

    try:
        check_no_grad(q=q, k=k, v=v, sinks=sinks, out=out)
        head_dim = q.shape[2]
        max_seqlen_q = check_integer("max_seqlen_q", max_seqlen_q, 0)
        max_seqlen_k = check_integer("max_seqlen_k", max_seqlen_k, 0)
        if window is not None:
            window = min(check_integer("window", window, 1), _INT32_MAX)
        factor = head_dim**-0.5 if scale is None else check_number("scale", scale, 0)
        result = prepare_out(out, q.shape, "q", q)
        backends = Backends(run_cuda, run_triton, run_reference, check=check)
        dispatch("sink_attention", q.device, backend, _uncovered(q, head_dim), backends)
    except Exception as error:
        raise_cause(error, check, q)
        raise
    return result


def _uncovered(q: Tensor, head_dim: int) -> dict[str, str]:
    uncovered = dtype_gaps(q)
    if head_dim not in CUDA_HEAD_DIMS:
        uncovered["cuda"] = f"the head dimension must be 64 or 128, not {head_dim}"
    if head_dim > MAX_HEAD_DIM:
        uncovered["triton"] = f"the head dimension must be at most 128, not {head_dim}"
    return uncovered


def _split_scale(
    name: str, scale: Tensor | float | None, cache: Tensor
) -> tuple[Tensor | None, float]:
    """As the compiled op takes it: a number needs no memory on the GPU."""
    if scale is None or isinstance(scale, Tensor):
        return scale, 1.0
    _check_scale(name, scale, cache)
    return None, float(scale)


def _as_tensor(scale: Tensor | float | None, q: Tensor) -> Tensor | None:
    if scale is None or isinstance(scale, Tensor):
        return scale
    return q.new_full((), scale, dtype=torch.float32)


def _check_scale(name: str, scale: Tensor | float | None, cache: Tensor) -> None:
    if scale is None:
        return
    if cache.dtype != FLOAT8:
        raise InputError(f"`{name}` must be None unless the cache is float8_e4m3fn")
    if not isinstance(scale, Tensor):
        check_number(name, scale, 0)
        return
    shape = scale.shape if scale.shape in ((), (1,)) else cache.shape[2:3]
    check_tensor(name, scale, shape, [torch.float32], cache.device, any_strides=True)


def _check_tensors(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor,
    cu_seqlens_q: Tensor,
    seqlens_k: Tensor,
    block_table: Tensor | None,
) -> None:
    check_tensor("q", q, ["tokens", "heads", "head_dim"], FLOAT_DTYPES)
    _, heads, head_dim = q.shape
    if heads == 0 or head_dim == 0:
        refuse("q", q, "have at least one head, of at least one element")
    check_tensor("k", k, ["pages", "page_size", "kv_heads", head_dim], [q.dtype, FLOAT8], q.device)
    if k.shape[2] == 0 or heads % k.shape[2]:
        refuse("k", k, f"have a number of heads that divides the {heads} of `q`")
    check_tensor("v", v, k.shape, [k.dtype], q.device)
    check_tensor("sinks", sinks, [heads], FLOAT_DTYPES, q.device)
    check_tensor("cu_seqlens_q", cu_seqlens_q, ["sequences + 1"], [torch.int32], q.device)
    check_tensor("seqlens_k", seqlens_k, ["sequences"], [torch.int32], q.device)
    sequences = seqlens_k.shape[0]
    if cu_seqlens_q.shape[0] != sequences + 1:
        raise InputError(
            f"`cu_seqlens_q` must have one more entry than `seqlens_k`; "
            f"got {cu_seqlens_q.shape[0]} and {sequences}"
        )
    if block_table is not None:
        check_tensor("block_table", block_table, [sequences, "pages"], [torch.int32], q.device)
    elif k.shape[0] < sequences:
        refuse("k", k, f"have a page for each of the {sequences} sequences, or a `block_table`")


def _run_opaque(*arguments: Any) -> None:
    tensors, (cu_seqlens_q, seqlens_k, block_table, max_q, max_k) = arguments[:4], arguments[4:9]
    # torch leaves out trailing arguments that have their default.
    window, scale, out, backend, k_scale, v_scale = (*arguments, None, None)[9:15]
    sink_attention(
        *tensors,
        cu_seqlens_q=cu_seqlens_q,
        seqlens_k=seqlens_k,
        max_seqlen_q=max_q,
        max_seqlen_k=max_k,
        block_table=block_table,
        window=window,
        scale=scale,
        k_scale=k_scale,
        v_scale=v_scale,
        out=out,
        backend=backend,
    )


_opaque = opaque_op(
    "sink_attention(Tensor q, Tensor k, Tensor v, Tensor sinks, Tensor cu_seqlens_q, "
    "Tensor seqlens_k, Tensor? block_table, SymInt max_seqlen_q, SymInt max_seqlen_k, "
    "SymInt? window, float? scale, Tensor(a!) out, str? backend, "
    "Tensor? k_scale=None, Tensor? v_scale=None) -> ()",
    _run_opaque,
)
