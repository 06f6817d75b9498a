"""One verification, from the names that the user gave to the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from archwheel.arch.gpus import local_gpus
from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import GapError
from archwheel.verify.inputs import OWN_LIBRARY, Input, find_inputs
from archwheel.verify.judge import gaps, library_row, op_row, reached_libraries
from archwheel.verify.kernels import Question
from archwheel.verify.library import Library
from archwheel.verify.manifest_check import differences
from archwheel.verify.own import judge_own
from archwheel.verify.report.text import render_text
from archwheel.verify.results import InputSummary, Problem, Report, Row
from archwheel.verify.scan import Progress, scan
from archwheel.verify.waivers import Baseline, apply_waivers

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace


def verify_paths(
    paths: Sequence[str | Path],
    targets: Sequence[Sm] | None = None,
    *,
    driver: int | None = None,
    ops: bool = True,
    ignore: Sequence[str] = (),
    baseline: str | Path | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> Report:
    """Judges wheels, libraries, folders and installed distributions, and runs none of their code.

    With no `targets`: each manifest's, else the local GPUs, else every known SM with no verdict.
    `jobs` above 1 forks. Input that cannot be read raises InputError.
    """
    earlier = None if baseline is None else Baseline(Path(baseline))
    inputs = find_inputs([paths] if isinstance(paths, str | Path) else paths)
    report = _choose_targets(inputs, targets, driver)
    report.ops_traced = ops
    questions = [
        (found, Question((not targets and _own_targets([found])) or report.targets, report.driver))
        for found in inputs
    ]
    scanned = scan(questions, ops=ops, jobs=jobs, progress=progress)
    for (found, question), libraries in zip(questions, scanned, strict=True):
        _judge_input(report, found, libraries, question.targets)
    if report.target_source == "none":
        report.problems = [problem for problem in report.problems if problem.status is None]
    if report.manifests and not ops:
        report.notes.append("with --no-ops, the manifest's ops are not checked against the code")
    apply_waivers(report, ignore, earlier)
    return report


def require_verified(path: str | Path, targets: Sequence[Sm] | None = None) -> Report:
    """The report if it is a pass. Otherwise GapError, whose message is the report."""
    report = verify_paths([path], targets)
    if not report.ok:
        raise GapError(f"{Path(path).name} failed verification\n\n{render_text(report).rstrip()}")
    return report


def _own_targets(inputs: Sequence[Input]) -> tuple[Sm, ...]:
    manifests = [manifest for found in inputs for manifest in found.manifests.values()]
    return tuple(sorted({sm for manifest in manifests for sm in manifest.targets}))


def _choose_targets(inputs: list[Input], asked: Sequence[Sm] | None, driver: int | None) -> Report:
    if asked:
        return Report(tuple(sorted(set(asked))), "asked", driver)
    if own := _own_targets(inputs):
        return Report(own, "manifest", driver)
    local = local_gpus()
    if local.gpus:
        return Report(local.sms, "local", driver or local.driver_major, notes=list(local.notes))
    return Report(tuple(sm_table()), "none", driver)


def _judge_input(
    report: Report, found: Input, libraries: list[Library], targets: tuple[Sm, ...]
) -> None:
    by_path = {library.path: library for library in libraries}
    problems: list[Problem] = []
    for path, manifest in found.manifests.items():
        library = by_path.get(path, Library(path))
        rows, own = judge_own(manifest, library, found.name, targets)
        own += differences(manifest, library, found.wheel_name)
        report.manifests.append(manifest)
        report.ops += rows
        problems += (replace(problem, library=path) for problem in dict.fromkeys(own))

    others = [library for library in libraries if library.path not in found.manifests]
    traces = _linked_traces(others)
    for path, trace in traces.items():
        for op in sorted(trace.ops, key=lambda op: op.name):
            report.ops.append(row := op_row(op, by_path[path], by_path, found.name, targets))
            problems += gaps(row)
    for library in others:
        if PurePosixPath(library.path).name == OWN_LIBRARY and found.wheel_name:
            message = f"{library.path} has no manifest beside it; build the wheel again"
            problems.append(Problem("manifest-mismatch", message, library=library.path))
        report.notes += (f"{library.path}: {error}" for error in library.unreadable[:3])

    reached = reached_libraries(traces) | found.manifests.keys()
    for library in libraries:
        if library.has_device_code or (library.trace and library.trace.ops):
            summary = library_row(library, found.name, targets, library.path in reached)
            report.libraries.append(summary)
            problems += gaps(summary) if summary.judged_by_kernels else ()
        report.kernels += _kernel_rows(library, found.name, targets)

    if not found.manifests and not any(library.has_device_code for library in libraries):
        message = f"{found.name} has no CUDA code; it may be a CPU build, or compile at run time"
        problems.append(Problem("no-cuda-code", message))
    report.problems += (replace(problem, input=found.name) for problem in problems)
    report.inputs.append(needs := _summary(found, libraries, targets))
    report.notes += found.notes
    if report.target_source != "none":
        report.notes += (note for note in _cpu_notes(needs) if note not in report.notes)


def _linked_traces(libraries: list[Library]) -> dict[str, LibraryTrace]:
    traces = {library.path: library.trace for library in libraries if library.trace}
    if not traces:
        return {}
    from archwheel.binary.trace import link_libraries

    return dict(link_libraries(traces))


def _kernel_rows(library: Library, origin: str, targets: tuple[Sm, ...]) -> Iterator[Row]:
    by_sm = {row: dict(zip(targets, row, strict=True)) for row in set(library.kernels.values())}
    for name, verdicts in library.kernels.items():
        yield Row(name, library.path, origin, by_sm[verdicts])


def _summary(found: Input, libraries: list[Library], targets: tuple[Sm, ...]) -> InputSummary:
    needs = [library.needs for library in libraries if library.needs]
    return InputSummary(
        name=found.name,
        targets=targets,
        cpus=tuple(sorted({each.cpu for each in needs})),
        cudart=tuple(sorted({each.cudart for each in needs if each.cudart})),
        glibc=max((each.glibc for each in needs if each.glibc), default=None),
    )


def _cpu_notes(summary: InputSummary) -> Iterator[str]:
    for sm in summary.targets:
        info = sm_table().get(sm)
        if info and info.cpu and summary.cpus and info.cpu not in summary.cpus:
            yield (
                f"machines with {sm} have {info.cpu} CPUs, so they need the {info.cpu} build "
                f"and not this {summary.cpus[0]} one"
            )
