"""Launches the Triton fallback on checked arguments. Nothing here reads a tensor on the host."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from archwheel.ops.dispatcher import device_sm, triton_is_interpreted
from archwheel.ops.experts import Mxfp4Experts
from archwheel.triton_kernels.attention import attention_kernel
from archwheel.triton_kernels.configs import MOE_COLUMNS, attention_config, moe_config
from archwheel.triton_kernels.moe import projection_kernel
from archwheel.triton_kernels.tiles import tile_count


def sink_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor,
    cu_seqlens_q: Tensor,
    seqlens_k: Tensor,
    block_table: Tensor | None,
    window: int,
    scale: float,
    out: Tensor,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    tokens, heads, head_dim = q.shape
    pages, page_size, kv_heads, _ = k.shape
    sequences, group = seqlens_k.shape[0], heads // kv_heads
    out.zero_()  # for rows outside every sequence
    if tokens == 0 or sequences == 0:
        return
    q, k, v, result = map(_computable, (q, k, v, out))
    scales = None
    if k.itemsize == 1:
        k, v = k.view(torch.uint8), v.view(torch.uint8)
        scales = q.new_ones((2, kv_heads), dtype=torch.float32)
        for row, given in zip(scales, (k_scale, v_scale), strict=True):
            if given is not None:
                row.copy_(given)
    if block_table is None:
        block_table = torch.arange(sequences, dtype=torch.int32, device=q.device)[:, None]
    capacity = min(block_table.shape[1] * page_size, torch.iinfo(torch.int32).max)
    config = attention_config(head_dim, device_sm(q.device))
    with _on(q.device):
        attention_kernel[tile_count(tokens * group, sequences, config["ROWS"]), kv_heads](
            *(q, k, v, result, sinks.float(), scales, cu_seqlens_q, seqlens_k, block_table),
            *(*q.stride()[:2], *k.stride()[:3], *v.stride()[:3], *result.stride()[:2]),
            block_table.stride(0),
            *(tokens, sequences, pages, page_size, capacity, group, head_dim, window, scale),
            **config,
        )
    if result is not out:
        out.copy_(result)


def mxfp4_moe(
    x: Tensor,
    experts: Mxfp4Experts,
    topk_ids: Tensor,
    topk_weights: Tensor,
    alpha: float,
    limit: float,
    out: Tensor,
) -> None:
    tokens, top_k = topk_ids.shape
    if tokens == 0:
        return
    x, count = _computable(x), experts.num_experts
    routed = (topk_ids >= 0) & (topk_ids < count)
    # Pairs without an expert sort to the end, where no tile reaches them.
    sorted_ids, sorted_pairs = topk_ids.where(routed, count).flatten().sort()
    every_id = torch.arange(count + 1, dtype=sorted_ids.dtype, device=x.device)
    starts = torch.searchsorted(sorted_ids, every_id, out_int32=True)

    def project(inputs: Tensor, outputs: Tensor, packed: tuple[Tensor, ...], gated: bool) -> None:
        tiles, exponents, bias = (tensor.contiguous() for tensor in packed)
        width = bias.shape[1]
        config = moe_config(gated=gated, sm=device_sm(x.device))
        row_tiles = tile_count(tokens * top_k, count, config["ROWS"])
        projection_kernel[row_tiles, -(-width // MOE_COLUMNS)](
            *(inputs, outputs, tiles, exponents, bias.float(), starts, sorted_pairs),
            *(inputs.stride(0), top_k if gated else 1, count, width, inputs.shape[1], alpha, limit),
            **config,
        )

    activations = x.new_empty((tokens * top_k, experts.intermediate_size))
    outputs = x.new_empty((tokens, top_k, experts.hidden_size), dtype=torch.float32)
    with _on(x.device):
        project(x, activations, experts.tensors[:3], gated=True)
        project(activations, outputs, experts.tensors[3:], gated=False)
    outputs.mul_(topk_weights[..., None]).masked_fill_(~routed[..., None], 0)
    out.copy_(outputs.sum(1))


def _computable(tensor: Tensor) -> Tensor:
    """Triton's interpreter multiplies the bits of bfloat16 as if they were integers."""
    return tensor.float() if tensor.dtype == torch.bfloat16 and triton_is_interpreted() else tensor


def _on(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
