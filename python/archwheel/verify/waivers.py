"""Gaps that a project has chosen to live with: --ignore and --baseline."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.verify.document import FORMAT_VERSION
from archwheel.verify.results import Problem, Report
from archwheel.verify.status import Status
from archwheel.verify.verdict import Verdict

# What a rebuild for another Python or CPU changes in a library's name.
_BUILD_TAG = re.compile(r"(\.(cpython|pypy|abi3)[\w-]*|-[0-9a-f]{8})(?=\.so)")
_MOST_NAMED = 5


class Baseline:
    """The statuses and problems in an earlier `verify --json`."""

    def __init__(self, path: Path) -> None:
        self._statuses: dict[tuple[str | None, Sm], dict[str, Status]] = {}
        self._problems: set[tuple[str, str | None, str, str | None]] = set()
        fix = "make one with `archwheel verify ... --json > FILE`"
        try:
            document = json.loads(path.read_bytes())
            if (schema := document["schema"]) == FORMAT_VERSION:
                for op in document["ops"]:
                    self._add(op["name"], op["library"], op["status"])
                for library in document.get("libraries", ()):
                    self._add(None, library["path"], library["status"])
                self._problems = {
                    (each["code"], each["op"], _BUILD_TAG.sub("", path), each["sm"])
                    for key in ("problems", "doubts", "waived")
                    for each in document.get(key, ())
                    for path in each.get("libraries", ())
                }
                return
        except OSError as error:
            raise InputError(f"cannot read the baseline {path}: {error.strerror}; {fix}") from error
        except json.JSONDecodeError as error:
            raise InputError(f"the baseline {path} is not a JSON report: {error}; {fix}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"the baseline {path} is not a JSON report; {fix}") from error
        raise InputError(
            f"the baseline {path} has format {schema!r} and this archwheel reads format "
            f"{FORMAT_VERSION}; upgrade archwheel"
        )

    @property
    def ops(self) -> set[str]:
        return {op for op, _ in self._statuses if op}

    @property
    def targets(self) -> set[Sm]:
        return {sm for _, sm in self._statuses}

    def status(self, op: str | None, library: str, sm: Sm) -> Status | None:
        """An op is followed if it has moved to another library."""
        by_library = self._statuses.get((op, sm), {})
        moved = max(by_library.values(), key=lambda status: status.rank, default=None)
        return by_library.get(_BUILD_TAG.sub("", library), moved if op else None)

    def lists(self, problem: Problem) -> bool:
        sm = str(problem.sm) if problem.sm else None
        return all(
            (problem.code, problem.op, _BUILD_TAG.sub("", path), sm) in self._problems
            for path in problem.libraries
        )

    def _add(self, op: str | None, library: str, statuses: dict[str, str]) -> None:
        for sm, status in statuses.items():
            by_library = self._statuses.setdefault((op, Sm.from_dotted(sm)), {})
            by_library[_BUILD_TAG.sub("", library)] = Status(status)


def apply_waivers(report: Report, ignore: Sequence[str], baseline: Baseline | None) -> None:
    def unwaived(problems: list[Problem]) -> Iterator[Problem]:
        for problem in problems:
            if not _can_be_waived(problem):
                yield problem
            elif all(
                any(_matches(each, problem.op, library) for each in ignore)
                for library in problem.libraries
            ):
                report.waived.append(replace(problem, waived_by="ignore"))
            elif baseline and _is_no_worse(problem, baseline, report.targets):
                report.waived.append(replace(problem, waived_by="baseline"))
            else:
                yield problem

    names = [(row.name, row.library) for row in report.ops + report.libraries]
    names += ((path, path) for problem in report.problems for path in problem.covers)
    report.problems = list(unwaived(report.problems))
    if report.fail_on is Verdict.DOUBT:
        report.doubts = list(unwaived(report.doubts))
    for pattern in ignore:
        if not any(_matches(pattern, *each) for each in names):
            report.notes.append(f"--ignore {pattern} matches no op or library")
    if baseline:
        report.notes += _changes(report, baseline)


def _matches(pattern: str, op: str | None, library: str | None) -> bool:
    """An op with or without its namespace and overload; a library by its path or its file name."""
    names = [library, library.rpartition("/")[2]] if library else []
    if op:
        bare = op.rpartition("::")[2]
        names += op, bare, op.partition(".")[0], bare.partition(".")[0]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _can_be_waived(problem: Problem) -> bool:
    """A difference from a manifest cannot."""
    is_of_a_part = problem.status or problem.covers or problem.verdict is Verdict.DOUBT
    return bool(is_of_a_part and problem.libraries)


def _is_no_worse(problem: Problem, baseline: Baseline, targets: Sequence[Sm]) -> bool:
    if problem.status is None and baseline.lists(problem):
        return True
    earlier = [
        baseline.status(problem.op, library, sm)
        for library in problem.libraries
        for sm in ([problem.sm] if problem.sm else targets)
    ]
    return all(before and (before.is_gap or before is problem.status) for before in earlier)


def _changes(report: Report, baseline: Baseline) -> Iterator[str]:
    """What got worse and still passes."""
    if new := [str(sm) for sm in report.targets if sm not in baseline.targets]:
        yield f"the baseline does not cover {', '.join(new)}, so each gap there counts as new"
    weaker = [
        f"{op.name} ({before} to {now} on {sm})"
        for op in report.ops
        for sm, now in op.status.items()
        if (before := baseline.status(op.name, op.library, sm))
        and now.is_remarkable
        and not now.is_gap
        and now.rank < before.rank
    ]
    gone = sorted(baseline.ops - {op.name for op in report.ops}) if report.ops_traced else []
    for heading, names in ("weaker than in the baseline", weaker), ("only in the baseline", gone):
        if names:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"{heading}: {', '.join(names[:_MOST_NAMED])}{more}"
