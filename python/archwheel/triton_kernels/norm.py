"""A residual sum and its RMS norm, which let the projection after them prefetch its weights.

Ahead of the experts, a small batch's router runs in the same kernel.
"""

import torch
import triton
import triton.language as tl

from archwheel.triton_kernels.dependent_launch import (
    allow_next_kernel,
    launch_options,
    wait_for_previous_kernel,
)

_EXPERTS_A_PROGRAM = 4
# Each token reads the whole router again. This is the most at which that was measured to pay.
_MOST_FUSED_LOGITS = 2048


def add_and_norm(
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    epsilon: float,
    total: torch.Tensor,
    normed: torch.Tensor,
) -> None:
    """Writes `x + residual` and its norm. The inputs' rows may lie apart, and the outputs' not."""
    arguments = (x, residual, weight, total, normed, x.stride(0), residual.stride(0), epsilon)
    norm_kernel[(len(x),)](*arguments, **_options(x))


def add_norm_and_route(
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    epsilon: float,
    total: torch.Tensor,
    normed: torch.Tensor,
    router_weight: torch.Tensor,
    router_bias: torch.Tensor,
    logits: torch.Tensor,
) -> None:
    """`add_and_norm`, and the router's logits of what it norms. Those tensors are contiguous."""
    tokens, experts = logits.shape
    if tokens * experts > _MOST_FUSED_LOGITS:
        add_and_norm(x, residual, weight, epsilon, total, normed)
        torch.addmm(router_bias, normed, router_weight.T, out=logits)
        return
    routing_norm_kernel[(triton.cdiv(experts, _EXPERTS_A_PROGRAM), tokens)](
        *(x, residual, weight, total, normed, x.stride(0), residual.stride(0), epsilon),
        *(router_weight, router_bias, logits),
        experts=experts,
        own_experts=_EXPERTS_A_PROGRAM,
        **_options(x),
    )


def _options(x: torch.Tensor) -> dict[str, int]:
    width = x.shape[1]
    sizes = {"width": width, "padded_width": triton.next_power_of_2(width), "num_warps": 8}
    return {**sizes, **launch_options(x.device)}


@triton.jit
def norm_kernel(
    x,
    residual,
    weight,
    total,
    normed,
    x_stride,
    residual_stride,
    epsilon,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    dependent: tl.constexpr,
):
    """One program for each token."""
    allow_next_kernel(dependent)
    token = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, padded_width)
    inside = column < width
    gain = tl.load(weight + column, inside).to(tl.float32)
    wait_for_previous_kernel(dependent)
    row = _load_sum(x + token * x_stride, residual + token * residual_stride, column, inside)
    tl.store(total + token * width + column, row, inside)
    tl.store(normed + token * width + column, _unit_rms(row, width, epsilon) * gain, inside)


@triton.jit
def routing_norm_kernel(
    x,
    residual,
    weight,
    total,
    normed,
    x_stride,
    residual_stride,
    epsilon,
    router_weight,
    router_bias,
    logits,
    experts: tl.constexpr,
    own_experts: tl.constexpr,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    dependent: tl.constexpr,
):
    """A token's programs each norm it and take a few experts. The first also stores the rows."""
    expert = tl.program_id(0) * own_experts + tl.arange(0, own_experts)
    token = tl.program_id(1).to(tl.int64)
    column = tl.arange(0, padded_width)[None, :]
    inside, is_expert = column < width, expert < experts
    gain = tl.load(weight + column, inside, 0).to(tl.float32)
    router = tl.load(
        router_weight + expert[:, None] * width + column, is_expert[:, None] & inside, 0
    )
    bias = tl.load(router_bias + expert, is_expert).to(tl.float32)
    wait_for_previous_kernel(dependent)
    # Only now, since the experts have nothing to prefetch before they know the routing.
    allow_next_kernel(dependent)
    row = _load_sum(x + token * x_stride, residual + token * residual_stride, column, inside)
    stored = inside & (tl.program_id(0) == 0)
    tl.store(total + token * width + column, row, stored)
    # The router sees the rounded row, as it would in a kernel of its own.
    row = (_unit_rms(row, width, epsilon) * gain).to(normed.dtype.element_ty)
    tl.store(normed + token * width + column, row, stored)
    products = router.to(tl.float32) * row.to(tl.float32)
    tl.store(logits + token * experts + expert, tl.sum(products, 1) + bias, is_expert)


@triton.jit
def _load_sum(left, right, column, inside):
    row = tl.load(left + column, inside, 0).to(tl.float32)
    return row + tl.load(right + column, inside, 0).to(tl.float32)


@triton.jit
def _unit_rms(row, width: tl.constexpr, epsilon):
    return row * tl.rsqrt(tl.sum(row * row) / width + epsilon)
