"""The terminal report: the answer, the gaps, the rest in brief, and PASS or FAIL last."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from archwheel.arch.sm import Sm
from archwheel.verify.names import demangle, printable
from archwheel.verify.report import outline
from archwheel.verify.report.answer import answers
from archwheel.verify.report.outline import Line, Section, counted
from archwheel.verify.results import OpRow, Report
from archwheel.verify.status import Status
from archwheel.verify.verdict import Verdict

_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_VERDICT_STYLES = dict(zip(Verdict, (_GREEN, _YELLOW, _YELLOW, _RED), strict=True))
_SHORT = {
    Status.UNKNOWN: "?",
    Status.MISSING: "miss",
    Status.PARTIAL: "part",
    Status.ABSENT: "none",
    Status.FALLBACK: "fall",
    Status.NATIVE: "ok",
}
_CELL, _SHORT_CELL, _USUAL_LABEL, _KERNEL_WIDTH = 9, 5, 44, 40
# Up to this many lines are always listed one by one.
_FEW = 12
_MOST_ALIKE, _MOST_PROBLEMS = 3, 20


def render_text(
    report: Report,
    *,
    width: int = 100,
    color: bool = False,
    every_op: bool = False,
    kernels: bool = False,
) -> str:
    page = _Page(report, max(width, 40), color)
    sections = list(outline.sections(report))
    out: list[str] = []
    for answer in answers(report):
        out += page.wrapped(answer.text, 0, 2, f"{_BOLD};{_VERDICT_STYLES[answer.verdict]}")
    out += [""] if out else []
    for section in sections:
        out += page.section(section, every_op)
        if kernels:
            out += page.kernels(section)
    meanings = outline.legend(line for section in sections for line in section.lines)
    out += page.legend({each: text for each, text in meanings.items() if each.is_remarkable})
    for note in report.notes:
        out += page.wrapped(f"Note: {note}", 0, 6)
    style = {True: _GREEN, False: _RED, None: _YELLOW}[report.ok]
    out += ["", *page.wrapped(outline.headline(report), 0, 2, f"{_BOLD};{style}")]
    if report.ok is None:
        out += page.wrapped(outline.NO_VERDICT_ADVICE, 0, 2)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(out)) + "\n"


class _Page:
    """Every string passes through `paint`, which makes it printable."""

    def __init__(self, report: Report, width: int, color: bool) -> None:
        self._report, self._width, self._color = report, width, color
        self._short = 36 + _CELL * len(report.targets) > width and len(report.targets) > 4
        self._cell = _SHORT_CELL if self._short else _CELL
        self._label_width = 0

    def paint(self, text: str, style: str = "") -> str:
        text = printable(text)
        return f"\x1b[{style}m{text}\x1b[0m" if self._color and style and text else text

    def wrapped(self, text: str, first: int, rest: int, style: str = "") -> list[str]:
        lines = textwrap.wrap(
            printable(text),
            self._width,
            initial_indent=" " * first,
            subsequent_indent=" " * rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [self.paint(line, style) for line in lines]

    def section(self, section: Section, every_op: bool) -> Iterator[str]:
        yield self.paint(section.summary.name, _BOLD)
        if section.needs:
            yield from self.wrapped(f"Needs {section.needs}", 2, 4)
        if section.sizes:
            # Lines break between the sizes, never inside one.
            unbroken = ", ".join(size.replace(" ", "~") for size in section.sizes)
            yield from (line.replace("~", " ") for line in self.wrapped(f"Holds {unbroken}", 2, 4))
        yield from self.wrapped(section.savings, 2, 4)
        yield ""
        yield from self._table(section, every_op or len(section.distinct_lines) <= _FEW)
        for is_doubt, group in groupby(
            section.problems, lambda each: each.verdict is Verdict.DOUBT
        ):
            yield self.paint("Doubts" if is_doubt else "Problems", _BOLD)
            problems = list(group)
            shown = problems if every_op else problems[:_MOST_PROBLEMS]
            for problem in shown:
                yield from self.wrapped(f"{problem.code}: {problem.message}", 2, 4)
            if hidden := len(problems) - len(shown):
                yield f"  and {hidden:,} more, which --all lists"
            yield ""

    def kernels(self, section: Section) -> Iterator[str]:
        rows = (row for row in self._report.kernels if row.input == section.summary.name)
        for library, kernels in groupby(rows, lambda row: row.library):
            yield self.paint(f"{self._heads(section.summary.targets)}Kernels of {library}", _BOLD)
            for row in sorted(kernels, key=lambda row: [each.rank for each in row.status.values()]):
                yield self._cells(row.status.values()) + self.paint(demangle(row.name))
            yield ""

    def legend(self, meanings: dict[Status, str]) -> Iterator[str]:
        for status, meaning in meanings.items():
            yield f"  {self._cells([status])}{self.paint(meaning, _DIM)}"
        yield ""

    def _table(self, section: Section, one_by_one: bool) -> Iterator[str]:
        targets, lines = section.summary.targets, section.distinct_lines
        listed = [
            line for line in lines if line.fails or one_by_one or line.heading == outline.UNPROVEN
        ]
        free = self._width - self._cell * len(targets) - 4
        # The few longer labels get a line to themselves, which leaves room for kernel names.
        room = max(min(free, max(free - _KERNEL_WIDTH, _USUAL_LABEL)), 8)
        self._label_width = min(max([26, *(len(line.label) for line in listed)]), room) + 4
        for heading, same in groupby(lines, lambda line: line.heading):
            group = list(same)
            if len(heading) >= self._label_width:
                yield self.paint(heading, _BOLD)
                heading = ""
            title = heading.ljust(self._label_width) + self._heads(targets)
            yield self.paint(title.rstrip(), _BOLD)
            if group[0].fails or one_by_one:
                yield from self._explained(group)
            elif group[0].heading == outline.UNPROVEN:
                yield from self._explained(group, _MOST_ALIKE)
            else:
                yield from self._in_brief(group)
            yield ""

    def _explained(self, lines: list[Line], most_alike: int | None = None) -> Iterator[str]:
        for reasons, same in groupby(lines, lambda line: line.reasons):
            alike = list(same)
            if most_alike and len(alike) > most_alike:
                yield from self._in_brief(alike)
            else:
                for line in alike:
                    yield from self._row(line.label, line.statuses, line.kernel)
            for reason in reasons if self._report.target_source != "none" else ():
                yield from self.wrapped(reason, 6, 8, _DIM)

    def _in_brief(self, lines: list[Line]) -> Iterator[str]:
        for statuses, same in groupby(lines, lambda line: line.statuses):
            alike = list(same)
            if len(alike) == 1:
                yield from self._row(alike[0].label, statuses)
                continue
            ops = sum(isinstance(line.row, OpRow) for line in alike)
            counts = (ops, "op"), (len(alike) - ops, "library")
            yield from self._row(", ".join(counted(*each) for each in counts if each[0]), statuses)
            if alike[0].lowest.is_remarkable:
                yield from self._names([line.label for line in alike])

    def _names(self, labels: list[str]) -> list[str]:
        shown: list[str] = []
        room = 3 * (self._width - 16)
        for label in labels:
            room -= len(label) + 2
            if shown and room < 0:
                break
            shown.append(label)
        more = f" and {len(labels) - len(shown)} more (--all)" if len(shown) < len(labels) else ""
        return self.wrapped(", ".join(shown) + more, 6, 6, _DIM)

    def _row(self, label: str, statuses: Sequence[Status], kernel: str = "") -> Iterator[str]:
        label = self.paint(f"  {label}")
        if len(label) >= self._label_width:
            yield label
            label = ""
        room = self._width - self._label_width - self._cell * len(statuses)
        if len(kernel) > room:
            kernel = f"{kernel[: room - 3]}..." if room > 15 else ""
        cells = self._cells(statuses)
        yield (label.ljust(self._label_width) + cells + self.paint(kernel, _DIM)).rstrip()

    def _heads(self, targets: Iterable[Sm]) -> str:
        return "".join(str(sm).ljust(self._cell) for sm in targets)

    def _cells(self, statuses: Iterable[Status]) -> str:
        cells = []
        for status in statuses:
            word = _SHORT.get(status, status.value) if self._short else status.value
            style = _RED if status.is_gap else _YELLOW if status.is_remarkable else _GREEN
            cells.append(self.paint(word, style) + " " * (self._cell - len(word)))
        return "".join(cells)
