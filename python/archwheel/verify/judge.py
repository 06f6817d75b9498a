"""The statuses of anybody's libraries: each op by its kernels, and op-less libraries whole."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from archwheel.arch.sm import Sm, sm_table
from archwheel.binary.body import is_probe
from archwheel.verify.keep import is_nvidias
from archwheel.verify.kernels import Judgements
from archwheel.verify.library import Library
from archwheel.verify.names import short_name, with_short_names
from archwheel.verify.results import LibraryRow, OpRow, Problem, Row
from archwheel.verify.status import Judgement, Status, combine
from archwheel.verify.verdict import Verdict

if TYPE_CHECKING:
    from archwheel.binary.trace.results import TracedOp

_ONLY_OPAQUE = "its device code is neither cubins nor PTX (LTO-IR, say), and cannot be read"
_ONLY_THROWS = "it launches nothing, and every path through its host code throws"
# Only the loaded image and the names are evidence, since a slice keeps no more.
_TENSOR_CORE_KERNEL = re.compile("cutlass|mma|gemm|matmul|fmha|attn|attention|flash", re.I)
_HELPER_KERNEL = re.compile("reduc|combine|merge|finalize|prepare|metadata|_starts|memset", re.I)


def shared_limit(sm: Sm) -> int | None:
    info = sm_table().get(sm)
    return info.shared_bytes if info else None


def op_row(
    op: TracedOp, home: Library, by_path: Mapping[str, Library], origin: str, targets: Sequence[Sm]
) -> OpRow:
    homes = {
        name: by_path[path]
        for path, names in [*op.foreign_kernels.items(), (home.path, op.kernels)]
        for name in names
    }
    codes = {}
    if op.untraced:
        reason = f"its kernels could not be traced: {with_short_names(op.untraced)}"
        verdicts = dict.fromkeys(targets, Judgement(Status.UNKNOWN, reason))
        codes = dict.fromkeys(targets if op.compiles_kernels else (), "compiled-at-run-time")
    elif op.only_throws:
        verdicts = dict.fromkeys(targets, Judgement(Status.STUB, _ONLY_THROWS))
    else:
        rows = {name: kernel_verdicts(each, name, len(targets)) for name, each in homes.items()}
        verdicts = {}
        for column, sm in enumerate(targets):
            kernels, too_large = _as_launched(rows, homes, column, sm)
            verdicts[sm] = combine(kernels)
            if verdicts[sm].status is Status.PARTIAL:
                best = {name: homes[name].best_copies.get(name, row) for name, row in rows.items()}
                at_best, _ = _as_launched(best, homes, column, sm)
                verdicts[sm] = _only_helpers_run(at_best, column in op.blocked_on) or verdicts[sm]
            if verdicts[sm].status.is_dead and verdicts[sm].kernel in too_large:
                codes[sm] = "shared-memory"
    return OpRow(op.name, home.path, origin, verdicts, len(homes), codes=codes)


def _as_launched(
    rows: Mapping[str, Judgements], homes: Mapping[str, Library], column: int, sm: Sm
) -> tuple[dict[str, Judgement], set[str]]:
    """The kernels on one target, and those of them that only their shared memory stops."""
    kernels = {name: row[column] for name, row in rows.items() if not is_probe(name)}
    too_large, limit = set(), shared_limit(sm)
    for name, judgement in kernels.items():
        trace = homes[name].trace
        size = trace.shared_requests.get(name, 0) if trace else 0
        if limit and size > limit and not judgement.status.is_gap:
            reason = f"it asks for {size:,} bytes of shared memory, and this GPU allows {limit:,}"
            kernels[name] = Judgement(Status.MISSING, reason)
            too_large.add(name)
    return kernels, too_large


def _only_helpers_run(kernels: Mapping[str, Judgement], is_blocked: bool) -> Judgement | None:
    """Kernels that run make no op work if they only serve those that cannot."""
    dead = {name: each for name, each in kernels.items() if each.status.is_dead}
    if dead and is_blocked:
        sign = "every path launches a kernel that cannot run"
    elif any(map(_TENSOR_CORE_KERNEL.search, dead)) and all(
        _HELPER_KERNEL.search(short_name(name)) for name in kernels if name not in dead
    ):
        sign = "of its kernels only helpers, such as reductions, can run"
    else:
        return None
    typical = combine(dead)
    return Judgement(Status.STUB, f"{sign}: {typical.reason}", typical.kernel)


def kernel_verdicts(library: Library, kernel: str, target_count: int) -> Judgements:
    if kernel in library.kernels:
        return library.kernels[kernel]
    verdict = Judgement(Status.MISSING, "no image in the library holds the kernel")
    if library.unreadable or library.opaque_bytes:
        verdict = Judgement(Status.UNKNOWN, "the kernel is in no image that can be read")
    return (verdict,) * target_count


def reached_libraries(ops: Mapping[str, Iterable[TracedOp]]) -> set[str]:
    """The libraries whose kernels some op launches."""
    return {
        path
        for home, each in ops.items()
        for op in each
        for path, kernels in [*op.foreign_kernels.items(), (home, op.kernels)]
        if kernels
    }


def library_row(library: Library, origin: str, targets: Sequence[Sm], reached: bool) -> LibraryRow:
    # By each kernel's best copy: libraries such as cuBLAS keep one fatbin per architecture.
    homes, verdicts, codes = dict.fromkeys(library.best_copies, library), {}, {}
    # Ops are judged one by one, and NVIDIA's own libraries pick their kernels by GPU.
    is_whole = not reached and not is_nvidias(None, library.path)
    for column, sm in enumerate(targets):
        kernels, too_large = _as_launched(library.best_copies, homes, column, sm)
        verdicts[sm] = combine(kernels)
        if verdicts[sm].status is Status.PARTIAL and is_whole and library.predates(column):
            verdicts[sm] = verdicts[sm]._replace(status=Status.MISSING)
        if verdicts[sm].status.is_dead and verdicts[sm].kernel in too_large:
            codes[sm] = "shared-memory"
    if library.opaque_bytes and not library.kernels:
        verdicts = dict.fromkeys(targets, Judgement(Status.UNKNOWN, _ONLY_OPAQUE))
    cpu, cudart, glibc = library.needs or (None, None, None)
    return LibraryRow(
        name=library.path,
        library=library.path,
        input=origin,
        verdicts=verdicts,
        codes=codes,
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
    code = row.codes.get(sm, f"{'op' if is_op else 'library'}-{verdict.status}")
    is_unproven = verdict.status is Status.PARTIAL or code == "compiled-at-run-time"
    return Problem(
        code=code,
        message=f"{row.name} is {verdict.status} on {sm}: {verdict.reason}{example}",
        op=row.name if is_op else None,
        kernel=verdict.kernel,
        sm=sm,
        library=row.library,
        input=row.input,
        status=verdict.status,
        verdict=Verdict.DOUBT if is_unproven else Verdict.GAP,
    )
