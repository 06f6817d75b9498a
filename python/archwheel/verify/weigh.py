"""From the statuses of a distribution's ops and libraries to its problems and their verdicts."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from archwheel.arch.sm import Sm
from archwheel.verify.alternatives import build_key, cuda_builds
from archwheel.verify.drivers import too_old_message
from archwheel.verify.judge import status_problem
from archwheel.verify.library import Library
from archwheel.verify.main_code import main_code
from archwheel.verify.results import LibraryRow, OpRow, Problem, Row
from archwheel.verify.status import Status
from archwheel.verify.verdict import Verdict


class Part(NamedTuple):
    """A library with device code or ops, and its rows."""

    library: Library
    row: LibraryRow
    ops: Sequence[OpRow]
    # What its manifest's stricter rules found, if it has one.
    own_problems: Sequence[Problem] | None = None


def weigh(
    parts: Sequence[Part],
    targets: Sequence[Sm],
    driver: int | None,
    unloadable: Set[str],
    only_extras: bool = False,
) -> list[Problem]:
    """The `unloadable` libraries have their problem already, and get no other."""
    main = main_code([part.library for part in parts])
    rows = {part.row.path: part.row for part in parts}
    vital = [] if only_extras else main
    dead = {sm for sm in targets if vital and _has_nothing([rows[each.path] for each in vital], sm)}
    nearly_dead = {
        sm
        for column, sm in enumerate(targets)
        if vital and all(each.hardly_runs(column) for each in vital)
    }
    parts = [part for part in parts if part.row.path not in unloadable]
    usable = {build_key(part.row.path) for part in parts if not part.library.cuda_too_new}
    problems = [
        Problem(
            "driver-too-old",
            too_old_message(cuda, driver),
            library=part.row.path,
            verdict=Verdict.BROKEN if all(each.cuda_too_new for each in main) else Verdict.GAP,
            covers=(part.row.path,),
        )
        for part in parts
        if (cuda := part.library.cuda_too_new) and build_key(part.row.path) not in usable
    ]
    parts = [part for part in parts if not part.library.cuda_too_new]
    problems += (problem for part in parts for problem in part.own_problems or ())
    foreign = [part for part in parts if part.own_problems is None]
    problems += _status_problems(foreign, targets)
    problems += _uneven_builds({part.row.path: part.row for part in foreign}, targets)
    return [_on_main_code(problem, dead, nearly_dead) for problem in problems]


def _on_main_code(problem: Problem, dead: Set[Sm], nearly_dead: Set[Sm]) -> Problem:
    # Remnants in the main code are a doubt, until a whole library beside them is dead too.
    stopped = dead if problem.op else dead | nearly_dead
    if problem.sm in stopped and problem.status and problem.status.is_dead:
        return replace(problem, verdict=Verdict.BROKEN)
    if problem.sm in nearly_dead and problem.status is Status.PARTIAL:
        return replace(problem, gist="hardly any of its kernels can")
    return problem


def _has_nothing(main: Sequence[LibraryRow], sm: Sm) -> bool:
    """Once the largest is dead, stray PTX in a library for older GPUs does not save the package."""
    largest = build_key(max(main, key=lambda row: row.kernel_count).path)
    return all(
        _is_dead(row, sm)
        or (
            build_key(row.path) != largest
            and row.verdicts[sm].status is Status.PARTIAL
            and max(row.image_bytes).sm.major < sm.major
        )
        for row in main
    )


def _is_dead(row: Row, sm: Sm) -> bool:
    return row.verdicts[sm].status.is_dead


def _status_problems(parts: Sequence[Part], targets: Sequence[Sm]) -> Iterator[Problem]:
    """Of several builds of one op or library, the best speaks for all."""
    builds: dict[tuple[str, str | None], list[Row]] = {}
    for part in parts:
        key = build_key(part.row.path)
        for op in part.ops:
            builds.setdefault((key, op.name), []).append(op)
        if part.library.has_device_code:
            builds.setdefault((key, None), []).append(part.row)
    told: set[tuple[str, Sm]] = set()
    for (key, _), rows in builds.items():
        for sm in targets:
            row = max(reversed(rows), key=lambda row: row.verdicts[sm].status.rank)
            judgement = row.verdicts[sm]
            if not judgement.status.is_gap and judgement.status is not Status.PARTIAL:
                continue
            # Where ops reach the library, it only adds a doubt that none of them has raised.
            if isinstance(row, OpRow) or (isinstance(row, LibraryRow) and row.judged_by_kernels):
                told.add((key, sm))
                yield status_problem(row, sm, judgement)
            elif (key, sm) not in told and judgement.status is Status.PARTIAL:
                yield status_problem(row, sm, judgement)


def _uneven_builds(rows: Mapping[str, LibraryRow], targets: Sequence[Sm]) -> Iterator[Problem]:
    for paths in cuda_builds(rows):
        for sm in targets:
            dead = [path for path in paths if _is_dead(rows[path], sm)]
            if 0 < len(dead) < len(paths):
                message = (
                    f"{len(dead)} of the {len(paths)} builds of one library have nothing for {sm}, "
                    f"and the environment's CUDA picks among them: {', '.join(dead)}"
                )
                yield Problem(
                    "uneven-builds", message, sm=sm, library=dead[0], verdict=Verdict.DOUBT
                )
