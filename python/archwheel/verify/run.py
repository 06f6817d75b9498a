"""One verification, from the names that the user gave to the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from archwheel.arch.gpus import local_gpus
from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import GapError, InputError
from archwheel.verify.assess import assess
from archwheel.verify.inputs import Input, Selection, opened_inputs
from archwheel.verify.kernels import Question
from archwheel.verify.manifests import manifests_of
from archwheel.verify.report.text import render_text
from archwheel.verify.results import Report
from archwheel.verify.scan import Progress, scan
from archwheel.verify.verdict import FAIL_LEVELS, Verdict
from archwheel.verify.waivers import Baseline, apply_waivers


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
    fail_on: Verdict | str = Verdict.GAP,
    machines: Mapping[Sm, str] | None = None,
    cpus: Mapping[Sm, str] | None = None,
    selection: Selection | None = None,
) -> Report:
    """Judges wheels, libraries, folders and installed distributions, and runs none of their code.

    With no `targets`: each manifest's, else the local GPUs, else every known SM with no verdict.
    `machines` and `cpus` are the card that was named for a target, and the CPU that it comes with.
    `jobs` above 1 forks. Input that cannot be read raises InputError.
    """
    if fail_on not in FAIL_LEVELS:
        raise InputError(f"cannot fail on {fail_on!r}; choose from {', '.join(FAIL_LEVELS)}")
    earlier = None if baseline is None else Baseline(Path(baseline))
    with opened_inputs([paths] if isinstance(paths, str | Path) else paths, selection) as inputs:
        report = _choose_targets(inputs, targets, driver)
        report.ops_traced, report.fail_on = ops, Verdict(fail_on)
        questions = [
            (
                found,
                Question((not targets and _own_targets([found])) or report.targets, report.driver),
            )
            for found in inputs
        ]
        scanned = scan(questions, ops=ops, jobs=jobs, progress=progress)
        for (found, question), libraries in zip(questions, scanned, strict=True):
            assess(report, found, libraries, question.targets, cpus or {})
    report.cards = _usual_cards(report) | dict(machines or {})
    if any(manifest.ops for manifest in report.manifests) and not ops:
        report.notes.append("with --no-ops, the manifest's ops are not checked against the code")
    apply_waivers(report, ignore, earlier)
    return report


def require_verified(
    path: str | Path,
    targets: Sequence[Sm] | None = None,
    *,
    fail_on: Verdict | str = Verdict.GAP,
    ignore: Sequence[str] = (),
) -> Report:
    """The report if it is a pass. Otherwise GapError, whose message is the report."""
    report = verify_paths([path], targets, fail_on=fail_on, ignore=ignore)
    if not report.ok:
        raise GapError(f"{Path(path).name} failed verification\n\n{render_text(report).rstrip()}")
    return report


def _own_targets(inputs: Sequence[Input]) -> tuple[Sm, ...]:
    manifests = [manifest for found in inputs for manifest in manifests_of(found)]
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


def _usual_cards(report: Report) -> dict[Sm, str]:
    """Never a machine whose CPU the input is not built for."""
    cpus = {cpu for summary in report.inputs for cpu in summary.cpus}
    return {
        sm: info.cards[0]
        for sm, info in sm_table().items()
        if sm in report.targets and info.cards and (not info.cpu or cpus <= {info.cpu})
    }
