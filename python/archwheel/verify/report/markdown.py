"""The report as GitHub-flavoured Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterator, Sequence

from archwheel.arch.sm import Sm
from archwheel.verify.names import demangle, printable
from archwheel.verify.report import outline
from archwheel.verify.report.answer import answers
from archwheel.verify.report.outline import Line, Section, counted
from archwheel.verify.results import Report, Row


def render_markdown(report: Report, *, kernels: bool = False) -> str:
    out = [f"## {outline.headline(report)}", ""]
    out += (f"- **{each.verdict}**: {_code(each.text)}" for each in answers(report))
    out += [""] if report.verdicts else []
    if report.ok is None:
        out += [f"{outline.NO_VERDICT_ADVICE}.", ""]
    sections = list(outline.sections(report))
    for section in sections:
        out += _section(section)
        if kernels:
            rows = [row for row in report.kernels if row.input == section.summary.name]
            table = _kernel_table(rows, section.summary.targets)
            out += _folded(counted(len(rows), "kernel"), table)
    meanings = outline.legend(line for section in sections for line in section.lines)
    out += (f"- **{status}**: {meaning}" for status, meaning in meanings.items())
    out += (f"- Note: {_code(note)}" for note in report.notes)
    return "\n".join(out).rstrip() + "\n"


def _code(text: str) -> str:
    """A code span, the one place where neither markup nor links nor mentions are recognised."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def _section(section: Section) -> Iterator[str]:
    yield from (f"### {_code(section.summary.name)}", "")
    if section.needs:
        yield f"- Needs {_code(section.needs)}"
    if section.sizes:
        yield f"- Holds {', '.join(section.sizes)}"
    if section.savings:
        yield f"- {section.savings}"
    yield from (f"- **{each.code}**: {_code(each.message)}" for each in section.problems)
    yield ""
    targets = section.summary.targets
    lines = section.distinct_lines
    gaps = [line for line in lines if line.fails or line.lowest.is_gap]
    rest = lines[len(gaps) :]
    if gaps:
        yield from _line_table(gaps, targets)
        yield from (
            _folded(f"{len(rest):,} more that run", _line_table(rest, targets)) if rest else ()
        )
    elif rest:
        yield from _line_table(rest, targets)


def _folded(summary: str, table: list[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", "", *table, "</details>", ""]


def _line_table(lines: list[Line], targets: Sequence[Sm]) -> list[str]:
    rows = [
        [
            _code(line.label) + (" (waived)" if line.waived_by and not line.fails else ""),
            *_statuses(line.row),
            "<br>".join(map(_code, line.reasons)),
            _code(line.kernel),
        ]
        for line in lines
    ]
    return _table(["Op or library", *map(str, targets), "Why", "Kernel"], rows)


def _kernel_table(kernels: list[Row], targets: Sequence[Sm]) -> list[str]:
    rows = [[_code(row.library), *_statuses(row), _code(demangle(row.name))] for row in kernels]
    return _table(["Library", *map(str, targets), "Kernel"], rows)


def _statuses(row: Row) -> list[str]:
    return [f"**{status}**" if status.is_gap else status for status in row.status.values()]


def _table(heads: list[str], rows: list[list[str]]) -> list[str]:
    def escaped(cell: str) -> str:
        # A bar ends the cell even inside a code span, and a backslash would undo its escape.
        return cell.replace("\\|", "\\x5c|").replace("|", "\\|")

    table = [heads, ["---"] * len(heads), *rows]
    return [*(f"| {' | '.join(map(escaped, row))} |" for row in table), ""]
