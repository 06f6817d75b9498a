"""What the terminal, Markdown and HTML reports all say, and in which order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from archwheel.arch.image import Image
from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.verify.names import inside_site, short_name
from archwheel.verify.results import InputSummary, LibraryRow, OpRow, Problem, Report, Row
from archwheel.verify.status import MEANINGS, Status, worst
from archwheel.verify.verdict import Verdict

_SOURCES = {"manifest": ", from the manifest", "local": ", found in this machine"}
_FAILURES = {
    (Status.MISSING, Status.STUB): "cannot run",
    (Status.PTX,): "would run only as PTX",
    (Status.UNKNOWN,): "cannot be judged",
    (Status.PARTIAL,): "only partial",
}
UNPROVEN = "Unproven"
_HEADINGS = (
    "Fails", "Gaps waived", "Has gaps", UNPROVEN, "Builds not needed", "Runs, with limits", "Runs"
)  # fmt: skip
_MOST_SAVINGS = 4
NO_VERDICT_ADVICE = "Name your GPUs to get a verdict with reasons, as in --arch 8.6"


@dataclass(frozen=True)
class Line:
    """An op, or a library that is judged by its kernels."""

    row: Row
    label: str
    fails: bool
    waived_by: str | None
    heading: str

    @property
    def statuses(self) -> tuple[Status, ...]:
        return tuple(self.row.status.values())

    @property
    def lowest(self) -> Status:
        return worst(self.row.verdicts.values()).status

    @property
    def kernel(self) -> str:
        name = worst(self.row.verdicts.values()).kernel
        return short_name(name) if name else ""

    @property
    def reasons(self) -> tuple[str, ...]:
        """Each once, after the SMs it holds for. Of a failing line, only those of its gaps."""
        only_gaps = self.fails and self.lowest.is_gap
        sms: dict[str, list[Sm]] = {}
        for sm, verdict in self.row.verdicts.items():
            if verdict.reason and (verdict.status.is_gap or not only_gaps):
                sms.setdefault(verdict.reason, []).append(sm)
        return tuple(f"{joined(where)}: {reason}" for reason, where in sms.items())


@dataclass(frozen=True)
class Section:
    """One input."""

    summary: InputSummary
    lines: list[Line]
    libraries: list[LibraryRow]
    # Those that no line shows.
    problems: list[Problem]

    @property
    def distinct_lines(self) -> list[Line]:
        return list({(line.label, line.statuses, line.fails): line for line in self.lines}.values())

    @property
    def needs(self) -> str:
        summary = self.summary
        parts = [*summary.cpus, *summary.cudart]
        if summary.glibc:
            parts.append(f"glibc {dotted(summary.glibc)} or later")
        if floors := {each.min_driver for each in self.libraries if each.min_driver}:
            spread = f" ({min(floors)} for some libraries)" if len(floors) > 1 else ""
            parts.append(f"driver {max(floors)} or later{spread}")
        return ", ".join(parts)

    @property
    def image_bytes(self) -> Mapping[Image, int]:
        total: Counter[Image] = Counter()
        for library in self.libraries:
            total.update(library.image_bytes)
        return dict(sorted(total.items(), key=lambda each: (each[0].ptx, each)))

    @property
    def sizes(self) -> list[str]:
        return [f"{image} {size_text(size)}" for image, size in self.image_bytes.items()]

    @property
    def savings(self) -> str:
        """What slicing would save, if that is worth a line."""
        total = sum(self.image_bytes.values())
        saves = {sm: size for sm, size in self.summary.slicing_saves.items() if size * 20 > total}
        sizes = [f"{size_text(size)} for {sm}" for sm, size in saves.items()]
        if len(sizes) > _MOST_SAVINGS:
            sizes = [f"{size_text(min(saves.values()))} or more for one GPU"]
        return f"Slicing would save {joined(sizes)}, unpacked (archwheel slice)" if saves else ""


def sections(report: Report) -> Iterator[Section]:
    failing = {_subject(each) for each in report.problems if each.status}
    waived = {_subject(each): each.waived_by for each in report.waived}
    doubted = {_subject(each) for each in report.doubts if each.status}
    covered = {(each.input, path) for each in report.problems for path in each.covers}
    for summary in report.inputs:
        libraries = [row for row in report.libraries if row.input == summary.name]
        rows: list[Row] = [row for row in report.ops if row.input == summary.name]
        # A wheel may hold several builds of one op. They are told apart only where they differ.
        uses = Counter(
            name for name, _ in {(row.name, tuple(row.verdicts.values())) for row in rows}
        )
        rows += (
            row
            for row in libraries
            if row.judged_by_kernels or (row.input, row.library, None) in doubted
        )
        lines = []
        for row in rows:
            if (row.input, row.library) in covered:
                continue
            key = row.input, row.library, row.name if isinstance(row, OpRow) else None
            label = f"{row.name} ({row.library})" if uses[row.name] > 1 else row.name
            label = inside_site(label) if row.name == row.library else label
            lowest = worst(row.verdicts.values()).status
            if key in failing:
                heading = "Fails"
            elif key in waived:
                heading = "Gaps waived"
            elif lowest.is_gap and report.target_source == "none":
                heading = "Has gaps"
            elif key in doubted:
                heading = UNPROVEN
            elif lowest.is_gap:
                heading = "Builds not needed"
            else:
                heading = "Runs, with limits" if lowest.is_remarkable else "Runs"
            lines.append(Line(row, label, key in failing, waived.get(key), heading))
        lines.sort(key=_order)
        others = [
            each
            for each in report.problems + report.doubts
            if each.input == summary.name and not each.status
        ]
        yield Section(summary, lines, libraries, others)


def headline(report: Report) -> str:
    if report.ok is None:
        return "No verdict: no --arch was given, and this machine has no GPU"
    setting = _SOURCES.get(report.target_source, "")
    setting += f", with driver {report.driver}" if report.driver else ""
    if report.ok:
        waived = len({_subject(each) for each in report.waived})
        limits = [f"{counted(waived, 'gap')} waived"] if waived else []
        limits += _causes(report, report.problems + report.doubts)
        ending = f": {'; '.join(limits)}" if limits else ""
        gpus = joined(describe_sm(sm, report) for sm in report.targets)
        return f"PASS on {gpus}{setting}{ending}"
    failures = report.failures
    causes = "; ".join(_causes(report, failures))
    if not all(each.status for each in failures):
        return f"FAIL: {causes}"
    failing = sorted({each.sm for each in failures if each.sm})
    passing = [sm for sm in report.targets if sm not in failing]
    ending = f". It passes on {joined(passing)}" if passing else ""
    counts = Counter(sm for sm, _ in {(each.sm, _name(each)) for each in failures})
    if set(counts.values()) != {len(set(map(_name, failures)))}:
        causes += f" ({joined(f'{counts[sm]} on {sm}' for sm in failing)})"
    gpus = joined(describe_sm(sm, report) for sm in failing)
    return f"FAIL on {gpus}{setting}: {causes}{ending}"


def legend(lines: Iterable[Line]) -> dict[Status, str]:
    shown = {status for line in lines for status in line.statuses}
    return {status: meaning for status, meaning in MEANINGS.items() if status in shown}


def describe_sm(sm: Sm, report: Report) -> str:
    return f"{sm} ({report.cards[sm]})" if sm in report.cards else str(sm)


def joined(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def size_text(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _causes(report: Report, problems: list[Problem]) -> Iterator[str]:
    all_ops = len({(op.input, op.name) for op in report.ops})
    told: set[tuple[str | None, ...]] = set()
    for statuses, failure in _FAILURES.items():
        subjects = {_name(each) for each in problems if each.status in statuses} - told
        told |= subjects
        ops = sum(op is not None for _, _, op in subjects)
        parts = [f"{ops} of {counted(all_ops, 'op')}"] if ops else []
        if len(subjects) > ops:
            parts.append(counted(len(subjects) - ops, "library"))
        if parts:
            yield f"{' and '.join(parts)} {failure}"
    unlisted = [each for each in problems if not each.status]
    if others := [each for each in unlisted if each.verdict is not Verdict.DOUBT]:
        codes = joined(sorted({each.code for each in others}))
        yield (
            "no CUDA code"
            if codes == "no-cuda-code"
            else f"{counted(len(others), 'problem')} ({codes})"
        )
    if doubts := len(unlisted) - len(others):
        yield counted(doubts, "doubt")


def _name(problem: Problem) -> tuple[str | None, str | None, str | None]:
    """As `_subject`, but the same for every build of one op."""
    return problem.input, None if problem.op else problem.library, problem.op


def _subject(problem: Problem) -> tuple[str | None, str | None, str | None]:
    return problem.input, problem.library, problem.op


def _order(line: Line) -> tuple[object, ...]:
    ranks = [status.rank for status in line.statuses]
    # What is known to be broken comes before what could not be read.
    lowest = Status.STUB.rank + 0.5 if line.lowest is Status.UNKNOWN else min(ranks)
    reasons = line.reasons if line.fails or line.heading == UNPROVEN else ()
    return _HEADINGS.index(line.heading), lowest, ranks, reasons, line.label
