"""Chooses among cuda, Triton and the reference, for a package that has all three.

decision.py decides on the first, and explanation.py words its refusal, so the two cannot disagree.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from types import MappingProxyType

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest
from archwheel.formats.shipped_table import FILE_NAME, ShippedTable
from archwheel.project.model import LOADER_PACKAGE
from archwheel.project.table import kernel_table
from archwheel.runtime import fixes
from archwheel.runtime.decision import Installation, Kernel, decide, library_refusal
from archwheel.runtime.explanation import rejection_of
from archwheel.runtime.features import features_of
from archwheel.runtime.support import Cause, Rejection, Support
from archwheel.runtime.table_support import table_support
from archwheel.runtime.triton_probe import TRITON_MIN_SM, probe_triton

BACKENDS = ("cuda", "triton", "reference")

_table = cache(kernel_table)


@dataclass(frozen=True)
class Setup(Installation):
    # Called only when the cuda back end is out, because it costs an import and a process.
    triton_rejection: Callable[[Sm], Rejection | None] = probe_triton


def choose(
    op: str,
    sm: Sm,
    setup: Setup,
    *,
    forced: str | None = None,
    uncovered: Mapping[str, str] = MappingProxyType({}),
    barred: Mapping[str, Rejection] = MappingProxyType({}),
) -> Support:
    """The first back end that can serve `op` on `sm`, and why each one before it cannot.

    `forced` is a back end or "cuda:VARIANT". `uncovered` says, by back end, why it has no kernel
    for the call's shape or dtype. The variants in `barred` serve only if `forced` names them.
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
            outcome = _try_cuda(op, sm, setup, variant, {} if variant else barred)
        else:
            rejection = _triton_rejection(op, sm, setup) if backend == "triton" else None
            outcome = rejection or Support(op, sm, backend)
        if isinstance(outcome, Support):
            return replace(outcome, rejected=(*rejected, *outcome.rejected))
        rejected.append(outcome)
    return Support(op, sm, None, tuple(rejected))


def installed_supports(manifest: Manifest, sms: Sequence[Sm], setup: Setup) -> list[Support]:
    """What an installed table project's own support() would say, without importing it."""
    package = Path(str(distribution(manifest.name).locate_file(manifest.package.replace(".", "/"))))
    path = package / LOADER_PACKAGE / FILE_NAME
    if path.exists():
        table = ShippedTable.read(path)
        return [table_support(table, op, sm, setup) for sm in sms for op in table.ops]
    # A package that loads its library itself has its own back ends. Only this one's are known.
    is_ours = package.resolve() == Path(__file__).resolve().parents[1]
    return [choose(op, sm, setup) for sm in sms for op in _table()] if is_ours else []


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
    refusal = library_refusal(setup)
    return refusal and rejection_of(refusal, "", sm, setup, fixes)


def _try_cuda(
    op: str, sm: Sm, setup: Setup, variant: str | None, barred: Mapping[str, Rejection]
) -> Support | Rejection:
    def admits(name: str) -> bool:
        return name not in barred

    decision = decide(_table()[op], sm, setup, variant, admits)
    if not isinstance(decision, Kernel):
        return rejection_of(decision, variant or op, sm, setup, fixes)
    features = features_of(_table()[op], sm, setup, fixes, variant, admits)
    name, image = decision.variant.name, decision.image
    return Support(op, sm, "cuda", tuple(barred.values()), name, image, features)


def _triton_rejection(op: str, sm: Sm, setup: Setup) -> Rejection | None:
    if not _table()[op].triton:
        return Rejection("triton", Cause.NO_KERNEL, f"{op} has no Triton kernel")
    if sm < TRITON_MIN_SM:
        reason = f"no kernel exists for this GPU (SM {sm}); Triton's need {TRITON_MIN_SM} or later"
        return Rejection("triton", Cause.NO_KERNEL, reason)
    return setup.triton_rejection(sm)
