"""Named distributions and what they need: the verifier's verdicts, each problem with a fix."""

import sys
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from importlib import metadata

from packaging.utils import canonicalize_name

from archwheel.doctor.diagnosis import Diagnosis, Problem, driver_problems, general_notes
from archwheel.doctor.facts import Facts
from archwheel.doctor.project_remedy import project_remedy, requirements_of
from archwheel.doctor.remedy import torch_remedy
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, distribution_manifest
from archwheel.index.choose import manifest_needs
from archwheel.runtime.choice import Setup, installed_supports
from archwheel.runtime.fit import Host, explain, misfit
from archwheel.runtime.fixes import installer_command
from archwheel.runtime.support import Cause, Support
from archwheel.verify import Problem as Finding
from archwheel.verify import Report, Verdict
from archwheel.verify.results import DistributionRow
from archwheel.verify.sources.installed import installed_files, with_dependencies

_MOST_CAUSES = 5


def installed_name(typed: str) -> str:
    """What pip calls it. `typed` may also be what Python imports."""
    if found := installed_files(typed):
        return found.name
    close = get_close_matches(typed, [each.name for each in metadata.distributions()], n=1)
    advice = f"did you mean {close[0]}?" if close else "`archwheel verify` judges files and wheels"
    raise InputError(f"{typed!r} is not installed in {sys.prefix}; {advice}")


def diagnose_projects(names: Sequence[str], facts: Facts, report: Report) -> Diagnosis:
    """A dependency's gap is no problem: torch has some on most GPUs, and few programs meet them."""
    named = set(map(canonicalize_name, names))
    problems = list(driver_problems(facts))
    supports: list[Support] = []
    for row in report.distributions:
        is_named = canonicalize_name(row.name) in named
        installed = next(iter(metadata.distributions(name=row.name)), None)
        manifest = distribution_manifest(installed) if installed else None
        own: list[Support] = []
        if is_named and manifest and manifest.ops and (torch := facts.torch):
            setup = Setup(manifest, torch.version, torch.cuda, facts.local.driver_cuda)
            supports += (own := installed_supports(manifest, facts.sms, setup))
        level = report.fail_on if is_named else Verdict.BROKEN
        problems += _problems(row, _causes(row, level, own, facts), installed, manifest, facts)
    problems += _dependency_problems(names, facts)
    notes = (*report.notes, *general_notes(facts, names, problems))
    return Diagnosis(facts, (*supports,), tuple(dict.fromkeys(problems)), notes)


def _causes(
    row: DistributionRow, level: Verdict, supports: Sequence[Support], facts: Facts
) -> list[Finding]:
    """Worst first. An op that its table leaves out on a GPU is as it was meant to be."""
    by_design = {
        (each.op, each.sm)
        for each in supports
        if each.rejected and each.rejected[0].cause is Cause.NO_KERNEL
    }
    causes = [
        each
        for each in row.causes
        if each.verdict.fails(level)
        and (each.sm is None or each.sm in facts.sms)
        and (each.verdict is Verdict.BROKEN or (_bare(each.op), each.sm) not in by_design)
    ]
    return sorted(causes, key=lambda each: -each.verdict.severity)


def _bare(op: str | None) -> str:
    return (op or "").rpartition("::")[2]


def _problems(
    row: DistributionRow,
    causes: Sequence[Finding],
    installed: metadata.Distribution | None,
    manifest: Manifest | None,
    facts: Facts,
) -> Iterator[Problem]:
    faults = [(each.code, f"{row.label}: {each.message}") for each in causes]
    if len(faults) > _MOST_CAUSES + 1:
        more = f"{len(faults) - _MOST_CAUSES} more, which `archwheel verify {row.name}` lists"
        faults[_MOST_CAUSES:] = [(faults[_MOST_CAUSES][0], f"{row.label}: {more}")]
    cause = None
    if manifest and facts.torch:
        needs = manifest_needs(manifest)
        host = Host(torch=facts.torch.version, torch_cuda=facts.torch.cuda)
        if cause := misfit(needs, host):
            faults.insert(0, ("wheel-not-loaded", f"{row.label} {explain(cause, needs, host)}"))
    if faults:
        fix = project_remedy(row, causes, cause, installed, manifest, facts)
        yield from (Problem(code, message, fix) for code, message in faults)


def _dependency_problems(names: Sequence[str], facts: Facts) -> Iterator[Problem]:
    torch = facts.torch
    for name in names:
        for needed in requirements_of(metadata.distribution(name)):
            if not any(metadata.distributions(name=needed.name)):
                fix = installer_command(
                    str(needed), *([f"torch=={torch.version}"] if torch else [])
                )
                yield Problem("dependency-missing", f"{name} needs {needed}, which is absent", fix)
    if torch and torch.cuda is None and facts.sms:
        named = list(filter(None, map(installed_files, names)))
        if any(each.name == "torch" for each in (*named, *with_dependencies(named))):
            message = f"torch {torch.version} was built without CUDA"
            yield Problem("torch-no-cuda", message, torch_remedy(facts))
