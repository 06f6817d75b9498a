"""The statuses of anybody's libraries: each op by its kernels, and op-less libraries whole."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from archwheel.arch.sm import Sm
from archwheel.verify.kernels import Judgements
from archwheel.verify.library import Library
from archwheel.verify.names import short_name, with_short_names
from archwheel.verify.results import LibraryRow, OpRow, Problem, Row
from archwheel.verify.status import Judgement, Status, combine
from archwheel.verify.verdict import Verdict

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace, TracedOp

# CUB compiles this empty kernel into every unit, only to ask which image the driver chose.
_PROBE = re.compile(r"3cub.*11EmptyKernelIvE")
_ONLY_OPAQUE = "its device code is neither cubins nor PTX (LTO-IR, say), and cannot be read"


def op_row(
    op: TracedOp, home: Library, by_path: Mapping[str, Library], origin: str, targets: Sequence[Sm]
) -> OpRow:
    kernels = {
        name: kernel_verdicts(by_path[path], name, len(targets))
        for path, names in [*op.foreign_kernels.items(), (home.path, op.kernels)]
        for name in names
    }
    if op.untraced:
        reason = f"its kernels could not be traced: {with_short_names(op.untraced)}"
        verdicts = dict.fromkeys(targets, Judgement(Status.UNKNOWN, reason))
    else:
        verdicts = _combine_each(_without_probes(kernels), targets)
    return OpRow(op.name, home.path, origin, verdicts, len(kernels))


def kernel_verdicts(library: Library, kernel: str, target_count: int) -> Judgements:
    if kernel in library.kernels:
        return library.kernels[kernel]
    verdict = Judgement(Status.MISSING, "no image in the library holds the kernel")
    if library.unreadable or library.opaque_bytes:
        verdict = Judgement(Status.UNKNOWN, "the kernel is in no image that can be read")
    return (verdict,) * target_count


def reached_libraries(traces: Mapping[str, LibraryTrace]) -> set[str]:
    """The libraries whose kernels some op launches."""
    return {
        path
        for home, trace in traces.items()
        for op in trace.ops
        for path, kernels in [*op.foreign_kernels.items(), (home, op.kernels)]
        if kernels
    }


def library_row(library: Library, origin: str, targets: Sequence[Sm], reached: bool) -> LibraryRow:
    # By each kernel's best copy: libraries such as cuBLAS keep one fatbin per architecture.
    verdicts = _combine_each(_without_probes(library.best_copies), targets)
    if library.opaque_bytes and not library.kernels:
        verdicts = dict.fromkeys(targets, Judgement(Status.UNKNOWN, _ONLY_OPAQUE))
    cpu, cudart, glibc = library.needs or (None, None, None)
    return LibraryRow(
        name=library.path,
        library=library.path,
        input=origin,
        verdicts=verdicts,
        kernel_count=len(library.kernels),
        judged_by_kernels=library.has_device_code and not reached,
        image_bytes=dict(sorted(library.image_bytes.items(), key=lambda each: (each[0].ptx, each))),
        cpu=cpu,
        cudart=cudart,
        glibc=glibc,
        min_driver=library.min_driver,
    )


def status_problem(row: Row, sm: Sm, verdict: Judgement) -> Problem:
    is_op = isinstance(row, OpRow)
    example = f" (kernel {short_name(verdict.kernel)})" if verdict.kernel else ""
    return Problem(
        code=f"{'op' if is_op else 'library'}-{verdict.status}",
        message=f"{row.name} is {verdict.status} on {sm}: {verdict.reason}{example}",
        op=row.name if is_op else None,
        kernel=verdict.kernel,
        sm=sm,
        library=row.library,
        input=row.input,
        status=verdict.status,
        verdict=Verdict.DOUBT if verdict.status is Status.PARTIAL else Verdict.GAP,
    )


def _without_probes(kernels: Mapping[str, Judgements]) -> dict[str, Judgements]:
    return {
        name: verdicts
        for name, verdicts in kernels.items()
        if "EmptyKernel" not in name or not _PROBE.search(name[:1000])
    }


def _combine_each(kernels: Mapping[str, Judgements], targets: Iterable[Sm]) -> dict[Sm, Judgement]:
    return {
        sm: combine({name: verdicts[column] for name, verdicts in kernels.items()})
        for column, sm in enumerate(targets)
    }
