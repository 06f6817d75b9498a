"""A residual sum and its RMS norm, which let the projection after them prefetch its weights."""

import torch
import triton
import triton.language as tl

from archwheel.triton_kernels.dependent_launch import (
    allow_next_kernel,
    launch_options,
    wait_for_previous_kernel,
)


def add_and_norm(
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    epsilon: float,
    total: torch.Tensor,
    normed: torch.Tensor,
) -> None:
    """Writes `x + residual` and its norm. The inputs' rows may lie apart, and the outputs' not."""
    tokens, width = x.shape
    norm_kernel[(tokens,)](
        x,
        residual,
        weight,
        total,
        normed,
        x.stride(0),
        residual.stride(0),
        epsilon,
        width=width,
        padded_width=triton.next_power_of_2(width),
        num_warps=8,
        **launch_options(x.device),
    )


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
    row = tl.load(x + token * x_stride + column, inside, 0).to(tl.float32)
    row += tl.load(residual + token * residual_stride + column, inside, 0).to(tl.float32)
    tl.store(total + token * width + column, row, inside)
    row *= tl.rsqrt(tl.sum(row * row) / width + epsilon)
    tl.store(normed + token * width + column, row * gain, inside)
