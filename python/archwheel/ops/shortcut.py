"""The two ways around an op's Python checks and dispatch.

Eager: once a kind of call has gone to a compiled variant, the next one goes straight there, and
the library checks the arguments. Whatever goes wrong on the way sends the call down the checked
path, which words the error.

Under torch.compile: the whole call is one opaque op, so the choice is made when the graph runs
and no cached graph can hold another machine's variant.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version

REFUSALS = (LookupError, AttributeError, TypeError, ValueError, RuntimeError)

_library = torch.library.Library("archwheel_dispatch", "FRAGMENT")


def compiled_op(name: str) -> Callable[..., None]:
    """torch.ops.archwheel.NAME by the shortest way into torch's dispatcher, where torch has it."""
    overload = getattr(torch.ops.archwheel, name).default
    try:
        return partial(torch._C._dispatch_call_boxed, overload._handle)
    except AttributeError:
        return partial(overload)


def may_skip_checks(out: Tensor | None, first: Tensor, *others: Tensor | None) -> bool:
    """Makes the checks that the library cannot make, and tells autograd that `out` changes."""
    if is_grad_enabled():
        for tensor in (out, first, *others):
            if tensor is not None and tensor.requires_grad:
                return False
    if out is None:
        return True
    increment_version(out)
    address = out.data_ptr()
    return address != first.data_ptr() or address == 0  # as it is in an empty batch


def opaque_op(schema: str, run: Callable[..., None]) -> Callable[..., None]:
    """Registers `run`, which writes its result to `out`, as torch.ops.archwheel_dispatch.NAME."""
    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"archwheel_dispatch::{name}", lambda *_: None, lib=_library)
    overload: Callable[..., None] = getattr(torch.ops.archwheel_dispatch, name).default
    return overload
