"""Acts on the choice of back end: warns, refuses, and steps down when Triton fails."""

import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast, overload

import torch

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.ops import loader
from archwheel.ops.activations import Mxfp8Support, check_activations
from archwheel.runtime.choice import check_op_name, choose, split_backend
from archwheel.runtime.loader import STRICT_VARIABLE, device_sm, find_device, is_on
from archwheel.runtime.support import BackendError, Cause, FallbackWarning, Rejection, Support
from archwheel.triton_kernels.configs import BFLOAT16_MIN_SM, TRITON_OPS

__all__ = ["STRICT_VARIABLE", "BackendError", "FallbackWarning", "device_sm"]

_Device = torch.device | str | int | None


class Backends(NamedTuple):
    """One call, as each back end would run it."""

    cuda: Callable[[str], None]
    triton: Callable[[], None] | None
    reference: Callable[[], None]
    reference_syncs: bool = True
    # The checks that the compiled op makes for itself, for the back ends that do not.
    check: Callable[[], None] = lambda: None


_choices: dict[tuple[object, ...], Support] = {}
_triton_failures: dict[tuple[str, Sm], Rejection] = {}
_barred: dict[tuple[str, Sm | None], dict[str, Rejection]] = {}
_warned: set[tuple[str, torch.device]] = set()

# At import, so that torch.ops.archwheel is filled before anything looks at it.
loader.setup()


@overload
def support(op_name: str, device: _Device = None, *, activations: None = None) -> Support: ...
@overload
def support(op_name: str, device: _Device = None, *, activations: str) -> Mxfp8Support: ...
def support(op_name: str, device: _Device = None, *, activations: str | None = None) -> Support:
    """The back end that serves `op_name` on `device`, and why each better one does not.

    The default device is the current GPU, or the CPU where there is none. A call whose shape or
    dtype is not covered steps further down. `activations` is mxfp4_moe's argument.
    """
    op = op_name.removeprefix("archwheel::") if isinstance(op_name, str) else op_name
    check_op_name(op)
    place, sm = find_device(device)
    if check_activations(activations) is None:
        return _choose(op, place, sm, None, {})
    if op != "mxfp4_moe":
        raise InputError(f"`activations` is an argument of mxfp4_moe; leave it out for {op}")
    return choose_mxfp8(place)


def choose_mxfp8(
    device: torch.device, forced: str | None = None, uncovered: Mapping[str, str] | None = None
) -> Mxfp8Support:
    sm = device_sm(device)
    choice = _choose("mxfp4_moe", device, sm, forced, uncovered or {})
    if sm is None:
        return Mxfp8Support.of(choice, forced)
    key = (Mxfp8Support, sm, forced, *(uncovered or {}).items())
    if key not in _choices:
        _choices[key] = Mxfp8Support.of(choice, forced)
    return cast(Mxfp8Support, _choices[key])


def quantises(device: torch.device, backend: str) -> bool:
    """Whether that back end, when forced, serves mxfp4_moe's large batches in 8 bits."""
    return choose_mxfp8(device, backend).activations is not None


def bar_variant(op: str, device: torch.device, variant: str, rejection: Rejection) -> None:
    """From now on, GPUs of this SM get that variant only if `backend=` names it."""
    _barred.setdefault((op, device_sm(device)), {})[variant] = rejection
    _choices.clear()


def loadable_variants(op: str, device: torch.device) -> list[Support]:
    """One choice for each compiled variant that `device` can run, best first."""
    manifest = loader.setup().manifest
    built = manifest.ops[op].variants if manifest and op in manifest.ops else ()
    choices = [_choose(op, device, device_sm(device), f"cuda:{each.name}", {}) for each in built]
    return [choice for choice in choices if choice.backend]


def dtype_gaps(first: torch.Tensor) -> dict[str, str]:
    """By back end, why it has no kernel for the dtype of an op's first argument."""
    if first.dtype == torch.float32:
        reason = "its kernels take bfloat16 and float16, not float32"
        return dict.fromkeys(["cuda"] if triton_is_interpreted() else ["cuda", "triton"], reason)
    sm = device_sm(first.device)
    if first.dtype == torch.bfloat16 and sm is not None and sm < BFLOAT16_MIN_SM:
        return {"triton": f"SM {sm} has no bfloat16; use float16"}
    return {}


def dispatch(
    op: str,
    device: torch.device,
    forced: str | None,
    uncovered: Mapping[str, str],
    backends: Backends,
) -> None:
    sm = device_sm(device)
    choice = _choose(op, device, sm, forced, uncovered)
    if choice.variant is not None:
        return backends.cuda(choice.variant)

    backends.check()
    if choice.backend is None:
        raise BackendError(f"{op} cannot run on {device} with backend={forced!r}:{choice.reasons}")
    if device.type == "meta":
        return
    steps_down = forced is None and device.type == "cuda"
    if steps_down and is_on(STRICT_VARIABLE):
        raise BackendError(
            f"{op} on {device} would fall back to the {choice.backend} back end, and "
            f"{STRICT_VARIABLE} forbids that:{choice.reasons}"
        )
    if choice.backend == "triton" and backends.triton is not None:
        try:
            backends.triton()
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as error:  # its compiler, launcher and cache each fail in their own way
            if sm is None:
                raise
            _triton_failures[op, sm] = _triton_failure(error)
            _choices.clear()
            return dispatch(op, device, forced, uncovered, backends)
    elif backends.reference_syncs and is_capturing(device):
        raise BackendError(
            f"{op} on {device} is left with the reference back end, which reads tensors on the "
            "host and so cannot be captured in a CUDA graph. Run it outside the graph, or "
            f"restore one of these:{choice.reasons}"
        )
    else:
        backends.reference()
    if steps_down:
        warn_once(
            op,
            device,
            lambda: (
                f"{op} on {device} falls back to the slower {choice.backend} back end "
                f"({STRICT_VARIABLE}=1 makes this an error):{choice.reasons}"
            ),
        )


def warn_once(subject: str, device: torch.device, message: Callable[[], str]) -> None:
    if (subject, device) not in _warned:
        _warned.add((subject, device))
        warnings.warn(f"archwheel: {message()}", FallbackWarning, stacklevel=_caller_level())


def _choose(
    op: str, device: torch.device, sm: Sm | None, forced: str | None, uncovered: Mapping[str, str]
) -> Support:
    split_backend(forced)
    if sm is None:
        return _choose_without_gpu(op, device, forced, uncovered)
    key = (op, sm, forced, *uncovered.items())
    choice = _choices.get(key)
    if choice is None:
        setup = loader.setup()
        if failure := _triton_failures.get((op, sm)):
            setup = replace(setup, triton_rejection=lambda _: failure)
        barred = _barred.get((op, sm), {})
        choice = choose(op, sm, setup, forced=forced, uncovered=uncovered, barred=barred)
        _choices[key] = choice
    return choice


def _choose_without_gpu(
    op: str, device: torch.device, forced: str | None, uncovered: Mapping[str, str]
) -> Support:
    reason = f"the tensors are on {device}, which is not an NVIDIA GPU"
    cuda = Rejection("cuda", Cause.NOT_CUDA, reason)
    triton = Rejection("triton", Cause.NOT_CUDA, reason)
    if forced == "triton" and op in TRITON_OPS and triton_is_interpreted():
        if "triton" not in uncovered:
            return Support(op, None, "triton", (cuda,))
        triton = Rejection("triton", Cause.NOT_COVERED, uncovered["triton"])
    return Support(op, None, "reference" if forced in (None, "reference") else None, (cuda, triton))


def _triton_failure(error: Exception) -> Rejection:
    lines = [line for line in str(error).splitlines() if line.strip()]
    reason = f"Triton failed here ({type(error).__name__}: {lines[-1] if lines else ''})"
    if "C compiler" in str(error) or "Python.h" in str(error) or hasattr(error, "cmd"):
        reason += ". It builds its launcher with a C compiler and Python's headers"
        fix = "apt-get install gcc python3-dev  # or your system's equivalent"
    elif isinstance(error, OSError):
        fix = 'export TRITON_CACHE_DIR="$(mktemp -d)"'
    else:
        fix = "archwheel doctor  # names a wheel with kernels for this GPU"
    return Rejection("triton", Cause.NO_TRITON, reason, fix)


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def triton_is_interpreted() -> bool:
    return is_on("TRITON_INTERPRET")


def _caller_level() -> int:
    """The `stacklevel` of the nearest frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        level, frame = level + 1, frame.f_back
    return level
