"""Which of a model's linear layers fused-A takes. The others stay with torch, with no warning."""

from functools import cache

import torch

from archwheel import ops
from archwheel.ops.gemm import SIZE_MULTIPLE


def suits_fused_a(weight: torch.Tensor) -> bool:
    rows, columns = weight.shape
    return (
        rows % SIZE_MULTIPLE == 0
        and columns % SIZE_MULTIPLE == 0
        and weight.dtype in (torch.bfloat16, torch.float16)
        and _serves_without_fallback(weight.device)
    )


def project(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`torch.nn.functional.linear`, for a weight that suits."""
    if x.ndim == 2:
        return ops.fused_a_gemm(x.contiguous(), weight, bias=bias)
    rows = x.contiguous().view(-1, x.shape[-1])
    return ops.fused_a_gemm(rows, weight, bias=bias).view(*x.shape[:-1], weight.shape[0])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _serves_without_fallback(device: torch.device) -> bool:
    return device.type != "cuda" or _has_kernel(device)


@cache
def _has_kernel(device: torch.device) -> bool:
    return ops.support("fused_a_gemm", device).backend == "cuda"
