"""Gaps that a project has chosen to live with: --ignore and --baseline."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.verify.report.document import FORMAT_VERSION
from archwheel.verify.results import Problem, Report
from archwheel.verify.status import Status

# What a rebuild for another Python or CPU changes in a library's name.
_BUILD_TAG = re.compile(r"(\.(cpython|pypy|abi3)[\w-]*|-[0-9a-f]{8})(?=\.so)")
_MOST_NAMED = 5


class Baseline:
    """The statuses in an earlier `verify --json`."""

    def __init__(self, path: Path) -> None:
        self._statuses: dict[tuple[str | None, Sm], dict[str, Status]] = {}
        fix = "make one with `archwheel verify ... --json > FILE`"
        try:
            document = json.loads(path.read_bytes())
            if (schema := document["schema"]) == FORMAT_VERSION:
                for op in document["ops"]:
                    self._add(op["name"], op["library"], op["status"])
                for library in document.get("libraries", ()):
                    self._add(None, library["path"], library["status"])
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

    def _add(self, op: str | None, library: str, statuses: dict[str, str]) -> None:
        for sm, status in statuses.items():
            by_library = self._statuses.setdefault((op, Sm.from_dotted(sm)), {})
            by_library[_BUILD_TAG.sub("", library)] = Status(status)


def apply_waivers(report: Report, ignore: Sequence[str], baseline: Baseline | None) -> None:
    found, report.problems = report.problems, []
    for problem in found:
        if problem.status and any(_matches(each, problem.op, problem.library) for each in ignore):
            report.waived.append(replace(problem, waived_by="ignore"))
        elif baseline and _is_no_worse(problem, baseline):
            report.waived.append(replace(problem, waived_by="baseline"))
        else:
            report.problems.append(problem)
    for pattern in ignore:
        if not any(
            _matches(pattern, row.name, row.library) for row in report.ops + report.libraries
        ):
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


def _is_no_worse(problem: Problem, baseline: Baseline) -> bool:
    if problem.status is None or problem.sm is None or problem.library is None:
        return False
    before = baseline.status(problem.op, problem.library, problem.sm)
    return before is not None and (before.is_gap or before is problem.status)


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
