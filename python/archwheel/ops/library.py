"""The ops as torch knows them.

Eager: a call goes to the compiled op, which checks its tensors. The Python checks guard the other
back ends, and word whatever the compiled op refuses.

Under torch.compile: the whole call is one opaque op, so the choice is made when the graph runs
and no cached graph can hold another machine's variant.
"""

import re
from collections.abc import Callable
from functools import cache, partial

import torch

from archwheel.errors import InputError

_SCRATCH_FAILURE = re.compile(r"allocate (\d+) bytes of scratch")

_library = torch.library.Library("archwheel_dispatch", "FRAGMENT")


@cache
def compiled_op(name: str) -> Callable[..., None]:
    """torch.ops.archwheel.NAME by the shortest way into torch's dispatcher, where torch has it."""
    overload = getattr(torch.ops.archwheel, name).default
    try:
        return partial(torch._C._dispatch_call_boxed, overload._handle)
    except AttributeError:
        return partial(overload)


def raise_cause(error: Exception, check: Callable[[], None], first: torch.Tensor) -> None:
    """Raises what names the cause of a failed call better than `error` does, if anything."""
    try:
        check()
    except InputError as cause:
        raise cause from None
    if scratch := _SCRATCH_FAILURE.search(str(error)):
        # The stable ABI drops torch's exception, and a search for a batch size catches only that.
        torch.empty(int(scratch[1]), dtype=torch.uint8, device=first.device)
        raise torch.OutOfMemoryError(*error.args) from None


def opaque_op(schema: str, run: Callable[..., None]) -> Callable[..., None]:
    """Registers `run`, which writes its result to `out`, as torch.ops.archwheel_dispatch.NAME."""
    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"archwheel_dispatch::{name}", lambda *_: None, lib=_library)
    overload: Callable[..., None] = getattr(torch.ops.archwheel_dispatch, name).default
    return overload
