"""Lets a Triton kernel start while the previous one is finishing, as the CUDA kernels do.

Such a kernel calls `wait_for_previous_kernel` before it writes anything, and before it reads what
the kernels just ahead of it compute.
"""

import os
from functools import cache

import torch
import triton
import triton.language as tl


def launch_options(device: torch.device) -> dict[str, bool]:
    """Triton's own option, and the kernel's `dependent` argument."""
    dependent = _is_supported(device) and os.environ.get("ARCHWHEEL_DEPENDENT_LAUNCH") != "0"
    return {"launch_pdl": dependent, "dependent": dependent}


@cache
def _is_supported(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


@triton.jit
def wait_for_previous_kernel(dependent: tl.constexpr):
    if dependent:
        tl.extra.cuda.gdc_wait()


@triton.jit
def allow_next_kernel(dependent: tl.constexpr):
    if dependent:
        tl.extra.cuda.gdc_launch_dependents()
