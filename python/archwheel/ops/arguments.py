"""Checks that hold on every back end. Each failure names the argument, its rule and its value."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from archwheel.errors import InputError

HALF_DTYPES = (torch.bfloat16, torch.float16)
FLOAT_DTYPES = (*HALF_DTYPES, torch.float32)


def check_tensor(
    name: str,
    tensor: object,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    device: torch.device | None = None,
    *,
    any_strides: bool = False,
) -> None:
    """A word in `shape` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise InputError(f"`{name}` must be a tensor; got {type(tensor).__name__}")
    if tensor.layout != torch.strided:
        raise InputError(f"`{name}` must be a dense tensor; got {tensor.layout}")
    if tensor.dim() != len(shape) or any(
        not isinstance(wanted, str) and wanted != size
        for wanted, size in zip(shape, tensor.shape, strict=True)
    ):
        refuse(name, tensor, f"have shape [{', '.join(map(str, shape))}]")
    if tensor.dtype not in dtypes:
        refuse(name, tensor, f"have dtype {' or '.join(map(dtype_name, dtypes))}")
    if device is not None and tensor.device != device:
        refuse(name, tensor, f"be on {device} like the first argument")
    if not any_strides and tensor.stride(-1) != 1 and tensor.shape[-1] > 1 and tensor.numel():
        refuse(name, tensor, "have stride 1 on its last axis (call .contiguous())")


def check_out(out: Tensor | None, shape: Sequence[int], first: Tensor) -> None:
    if out is None:
        return
    check_tensor("out", out, shape, [first.dtype], first.device)
    if out.numel() == 0:
        return
    reach = 0
    for stride, size in sorted(zip(out.stride(), out.shape, strict=True)):
        if size > 1 and stride <= reach:
            refuse("out", out, "have strides under which no two elements overlap")
        reach += stride * (size - 1)


def prepare_out(out: Tensor | None, shape: Sequence[int], first_name: str, first: Tensor) -> Tensor:
    """The caller's `out`, marked as changed, or a new tensor like the op's first argument."""
    if out is None:
        return first.new_empty(*shape)
    if out.data_ptr() == first.data_ptr() and out.numel() and not out.is_meta:
        refuse("out", out, f"not share memory with `{first_name}`")
    torch.autograd.graph.increment_version(out)
    return out


def check_no_grad(**tensors: object) -> None:
    if not torch.is_grad_enabled():
        return
    for name, tensor in tensors.items():
        if getattr(tensor, "requires_grad", False):
            raise InputError(
                f"`{name}` requires grad, but archwheel's ops have no backward pass; call them "
                "under torch.no_grad() or torch.inference_mode(), or pass a detached tensor"
            )


def check_integer(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"`{name}` must be an integer; got {value!r}") from None
    if number < least:
        raise InputError(f"`{name}` must be at least {least}; got {number}")
    return number


def check_number(name: str, value: Any, least: float = -math.inf) -> float:
    try:
        is_number = not math.isnan(value)
    except (TypeError, ValueError, RuntimeError):
        is_number = False
    if not is_number:
        raise InputError(f"`{name}` must be a number; got {value!r}")
    if value < least:
        raise InputError(f"`{name}` must be at least {least}; got {value}")
    return float(value)


def refuse(name: str, tensor: Tensor, requirement: str) -> NoReturn:
    raise InputError(
        f"`{name}` must {requirement}; got {dtype_name(tensor.dtype)} {list(tensor.shape)} "
        f"with strides {list(tensor.stride())} on {tensor.device}"
    )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
