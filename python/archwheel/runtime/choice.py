"""The one function that chooses a back end, so a choice and its explanation cannot disagree."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest
from archwheel.project.table import kernel_table
from archwheel.runtime.fixes import torch_fix, wheel_fix
from archwheel.runtime.support import Cause, Rejection, Support
from archwheel.runtime.triton_probe import probe_triton
from archwheel.triton_kernels.configs import TRITON_MIN_SM, TRITON_OPS

BACKENDS = ("cuda", "triton", "reference")

_Version = tuple[int, ...]
_table = cache(kernel_table)


@dataclass(frozen=True)
class Setup:
    """What is installed in one Python environment."""

    # None if only the tools are installed.
    manifest: Manifest | None
    torch_version: str
    # torch.version.cuda: None for a build without CUDA.
    torch_cuda: str | None
    # The newest CUDA that the driver knows, if it could be read.
    driver_cuda: _Version | None = None
    load_error: str | None = None
    # Called only when the cuda back end is out, because it costs an import and a process.
    triton_rejection: Callable[[Sm], Rejection | None] = probe_triton


def choose(
    op: str,
    sm: Sm,
    setup: Setup,
    *,
    forced: str | None = None,
    uncovered: Mapping[str, str] = MappingProxyType({}),
) -> Support:
    """The first back end that can serve `op` on `sm`, and why each one before it cannot.

    `forced` is a back end or "cuda:VARIANT". `uncovered` says, by back end, why it has no kernel
    for the call's shape or dtype.
    """
    check_op_name(op)
    only, variant = split_backend(forced)
    rejected = []
    for backend in BACKENDS:
        if only not in (None, backend):
            rejected.append(Rejection(backend, Cause.NOT_ASKED, f"backend={forced!r} was passed"))
            continue
        if backend in uncovered:
            reason = f"this shape or dtype is not covered: {uncovered[backend]}"
            outcome: Rejection | Support = Rejection(backend, Cause.NOT_COVERED, reason)
        elif backend == "cuda":
            outcome = _try_cuda(op, sm, setup, variant)
        else:
            rejection = _triton_rejection(op, sm, setup) if backend == "triton" else None
            outcome = rejection or Support(op, sm, backend)
        if isinstance(outcome, Support):
            return Support(op, sm, backend, tuple(rejected), outcome.variant, outcome.image)
        rejected.append(outcome)
    return Support(op, sm, None, tuple(rejected))


def check_op_name(op: str) -> None:
    if op not in _table():
        raise InputError(f"`op_name` must be one of {', '.join(_table())}; got {op!r}")


def split_backend(forced: str | None) -> tuple[str | None, str | None]:
    """The back end and the variant that a `backend=` argument names."""
    if forced is None or forced in BACKENDS:
        return forced, None
    if isinstance(forced, str) and re.fullmatch(r"cuda:[a-z]\w*", forced):
        return "cuda", forced.removeprefix("cuda:")
    raise InputError(
        "`backend` must be None, 'cuda', 'triton', 'reference', or 'cuda:' and a variant such as "
        f"'cuda:sm80'; got {forced!r}"
    )


def library_rejection(setup: Setup, sm: Sm | None = None) -> Rejection | None:
    """Why the compiled library cannot be used at all. All but `load_error` precede dlopen."""
    manifest = setup.manifest
    sms = [sm] if sm else list(manifest.targets if manifest else ())

    def rejection(cause: Cause, reason: str, **options: bool) -> Rejection:
        fix = wheel_fix(sms, setup.torch_cuda, **options) if sms else None
        return Rejection("cuda", cause, reason, fix)

    if manifest is not None:
        stack = manifest.stack
        if setup.torch_cuda is None:
            reason = f"torch {setup.torch_version} was built without CUDA"
            return Rejection("cuda", Cause.NOT_LOADED, reason, torch_fix(stack.torch))
        if _numbers(setup.torch_version) < _numbers(stack.min_torch):
            reason = f"this wheel needs torch {stack.min_torch} or later, not {setup.torch_version}"
            return Rejection("cuda", Cause.NOT_LOADED, reason, torch_fix(stack.torch))
        if _numbers(setup.torch_cuda)[0] != _numbers(stack.cuda)[0]:
            reason = (
                f"this wheel was built for CUDA {stack.cuda}, "
                f"but torch {setup.torch_version} uses CUDA {setup.torch_cuda}"
            )
            return rejection(Cause.NOT_LOADED, reason)
    if setup.load_error is not None:
        reason = f"the library did not load: {setup.load_error}"
        return rejection(Cause.NOT_LOADED, reason, reinstall=True)
    if manifest is None:
        reason = "this wheel was not built for this GPU: it holds the tools alone, and no kernels"
        return rejection(Cause.NOT_BUILT, reason)
    return None


def _try_cuda(op: str, sm: Sm, setup: Setup, forced_variant: str | None) -> Support | Rejection:
    serving = [variant.name for variant in _table()[op].variants_for(sm)]
    built = setup.manifest.ops.get(op) if setup.manifest else None
    usable = built.variants_for(sm) if built else []
    serving += [variant.name for variant in usable if variant.name not in serving]
    if not serving:
        return Rejection("cuda", Cause.NO_KERNEL, f"no kernel exists for this GPU (SM {sm})")
    if forced_variant not in (None, *serving):
        reason = (
            f"no kernel exists for this GPU (SM {sm}) under the name {forced_variant}, "
            f"only {', '.join(serving)}"
        )
        return Rejection("cuda", Cause.NO_KERNEL, reason)
    if rejection := library_rejection(setup, sm):
        return rejection
    assert setup.manifest is not None

    toolkit = _numbers(setup.manifest.stack.cuda)[:2]
    driver = setup.driver_cuda
    compiled = built.variants if built else ()
    wanted = [each for each in compiled if forced_variant in (None, each.name)]
    images = sorted({image for each in wanted for image in each.images})
    detail = "; ".join(image.reach for image in images) or f"it leaves out {forced_variant or op}"
    for variant in usable:
        image = variant.image_for(sm)
        if image is None or variant not in wanted:
            continue
        if not image.ptx or driver is None or driver >= toolkit:
            return Support(op, sm, "cuda", variant=variant.name, image=image)
        detail = (
            f"its PTX needs a driver for CUDA {dotted(toolkit)}, and this one knows "
            f"{dotted(driver)}"
        )
    reason = f"this wheel was not built for this GPU (SM {sm}): {detail}"
    return Rejection("cuda", Cause.NOT_BUILT, reason, wheel_fix([sm], setup.torch_cuda))


def _triton_rejection(op: str, sm: Sm, setup: Setup) -> Rejection | None:
    if op not in TRITON_OPS:
        return Rejection("triton", Cause.NO_KERNEL, f"{op} has no Triton kernel")
    if sm < TRITON_MIN_SM:
        reason = f"no kernel exists for this GPU (SM {sm}); Triton's need {TRITON_MIN_SM} or later"
        return Rejection("triton", Cause.NO_KERNEL, reason)
    return setup.triton_rejection(sm)


def _numbers(version: str) -> _Version:
    """The leading numbers, so that a nightly or a vendor's build counts as its release."""
    release = re.match(r"[\d.]*", version)
    numbers = [int(part) for part in release[0].split(".") if part] if release else []
    return (*numbers, 0, 0, 0)[:3]
