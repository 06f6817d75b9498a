"""From facts to problems. Every reason about a back end is dispatch's own, word for word."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.doctor.facts import Facts
from archwheel.doctor.remedy import (
    RELOAD_DRIVER,
    driver_is_too_old,
    remedy,
    uncovered_by_torch,
)
from archwheel.errors import InputError
from archwheel.project.stacks import find_stack
from archwheel.project.table import kernel_table
from archwheel.runtime.choice import Setup, choose, library_rejection
from archwheel.runtime.fixes import archwheel_command, without_kernels
from archwheel.runtime.index_url import known_index
from archwheel.runtime.installers import uv_lock_file
from archwheel.runtime.support import Cause, Rejection, Support


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    facts: Facts
    # Without a working torch, these say what would run once there is one.
    supports: tuple[Support, ...]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool | None:
        """None when nothing is wrong and there was no GPU to judge."""
        return False if self.problems else bool(self.facts.sms) or None


def diagnose(facts: Facts) -> Diagnosis:
    setup = _setup(facts)
    supports = tuple(choose(op, sm, setup) for sm in facts.sms for op in kernel_table())
    # One command mends all of these together, so that no fix undoes another.
    faults = dict.fromkeys([*_torch_faults(facts), *_wheel_faults(facts, setup, supports)])
    fix = remedy(facts) if faults else ""
    problems = [Problem(code, message, fix) for code, message in faults]
    problems += [*driver_problems(facts), *_triton_problems(facts, supports)]
    notes = (*general_notes(facts, (), problems), *_ptx_notes(facts))
    return Diagnosis(facts, supports, tuple(dict.fromkeys(problems)), notes)


def _setup(facts: Facts) -> Setup:
    if facts.torch:
        version, cuda = facts.torch.version, facts.torch.cuda
    elif facts.manifest:
        version, cuda = facts.manifest.stack.torch, facts.manifest.stack.cuda
    else:
        version, cuda = find_stack().torch, dotted(find_stack().cuda)

    def triton_rejection(sm: Sm) -> Rejection | None:
        return facts.triton[sm].rejection

    return Setup(
        facts.manifest, version, cuda, facts.local.driver_cuda, facts.load_error, triton_rejection
    )


def _torch_faults(facts: Facts) -> Iterator[tuple[str, str]]:
    torch = facts.torch
    if torch is None:
        if facts.torch_error:
            yield "torch-broken", f"torch cannot be imported: {facts.torch_error}"
        elif facts.sms or facts.manifest:
            yield "torch-missing", "torch is not installed"
    elif not facts.sms:
        return
    elif torch.cuda is None:
        # Otherwise dispatch says so.
        if facts.manifest is None or len(without_kernels(facts.sms)) == len(facts.sms):
            yield "torch-no-cuda", f"torch {torch.version} was built without CUDA"
    else:
        if driver_is_too_old(facts, torch.cuda):
            yield "driver-too-old", _driver_gap(facts, f"torch {torch.version}", torch.cuda)
        if missed := ", ".join(map(str, uncovered_by_torch(facts))):
            images = " ".join(map(str, torch.images))
            yield "torch-no-kernels", f"torch has no kernels for SM {missed}, only {images}"


def _wheel_faults(
    facts: Facts, setup: Setup, supports: tuple[Support, ...]
) -> Iterator[tuple[str, str]]:
    rejections = [each for support in supports for each in support.rejected]
    if not facts.sms and facts.load_error and (rejection := library_rejection(setup)):
        rejections.append(rejection)
    for each in rejections:
        if each.cause in (Cause.NOT_BUILT, Cause.NOT_LOADED):
            yield f"wheel-{each.cause}", each.reason
    wheel_cuda = facts.manifest and facts.manifest.stack.cuda
    if facts.sms and facts.torch is None and wheel_cuda and driver_is_too_old(facts, wheel_cuda):
        yield "driver-too-old", _driver_gap(facts, "this wheel", wheel_cuda)


def _driver_gap(facts: Facts, user: str, cuda: str) -> str:
    known = dotted(facts.local.driver_cuda or ())
    return f"{user} uses CUDA {cuda}, but driver {facts.local.driver} knows only CUDA {known}"


def driver_problems(facts: Facts) -> Iterator[Problem]:
    absent = facts.local.absent_because or ""
    # An image with the driver's libraries and no GPU also gets an error from NVML, and is healthy.
    if "mismatch" in absent.lower() and not facts.named:
        yield Problem("driver-mismatch", absent, RELOAD_DRIVER)
    torch_cuda = facts.torch and facts.torch.cuda
    if facts.cuda_error and torch_cuda and not driver_is_too_old(facts, torch_cuda):
        yield Problem("cuda-start", f"torch cannot start CUDA: {facts.cuda_error}", RELOAD_DRIVER)


def _triton_problems(facts: Facts, supports: tuple[Support, ...]) -> Iterator[Problem]:
    for sm, verdict in facts.triton.items():
        rejection = verdict.rejection
        if rejection is None or rejection.fix is None:
            continue
        needed = any(rejection in support.rejected for support in supports if support.sm == sm)
        # An absent Triton matters only where an op would use it, and a new torch brings one.
        if facts.triton_installed or (needed and facts.torch and facts.torch.cuda):
            message = f"{rejection.reason}, so torch.compile and Triton kernels fail"
            yield Problem("triton", message, rejection.fix)


def general_notes(facts: Facts, names: Sequence[str], problems: Sequence[Problem]) -> Iterator[str]:
    try:
        known_index()
    except InputError as error:
        yield f"{error}. Until then, fixes build from source."
    if not facts.named:
        yield from facts.local.notes
    if not facts.sms:
        example = f"{archwheel_command()} {shlex.join(['doctor', *names, '--arch', '8.6'])}"
        yield f"No GPU was judged. To judge one that is elsewhere: {example}"
    if problems and (lock := uv_lock_file()):
        yield f"`uv run` restores what {lock} says; to keep a fix, give its packages to `uv add`."


def _ptx_notes(facts: Facts) -> Iterator[str]:
    for sm in facts.sms:
        image = facts.torch and facts.torch.image_for(sm)
        if image and image.ptx:
            yield f"torch's own kernels are compiled from PTX on SM {sm}, so first calls are slow."
