"""vLLM's kernels that choose the experts and sort the rows, ahead of Marlin and Humming."""

import torch
from torch import Tensor

from benchmarks.peers.folder import load_vllm_library


def load_vllm_moe_ops() -> None:
    load_vllm_library("_C_stable_libtorch")
    load_vllm_library("_moe_C_stable_libtorch")


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    weights = logits.new_empty(len(logits), top_k, dtype=torch.float32)
    ids, sources = (torch.empty_like(weights, dtype=torch.int32) for _ in range(2))
    torch.ops._moe_C.topk_softmax(weights, ids, sources, logits, True, None, None)
    return weights, ids


def align(ids: Tensor, experts: int, block_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = ids.numel() + experts * (block_rows - 1)
    if ids.numel() < experts:
        rows = min(rows, ids.numel() * block_rows)
    tables = ids.new_empty(rows), ids.new_empty(-(-rows // block_rows)), ids.new_empty(1)
    torch.ops._moe_C.moe_align_block_size(ids, experts, block_rows, *tables, None)
    return tables
