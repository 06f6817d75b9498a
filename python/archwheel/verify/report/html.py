"""The report as one page that needs no other file and no network."""

import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from archwheel.arch.sm import Sm
from archwheel.verify.names import demangle, printable, short_name
from archwheel.verify.report import outline
from archwheel.verify.report.answer import Answer, answers
from archwheel.verify.results import Report, Row
from archwheel.verify.status import worst
from archwheel.verify.verdict import worst_verdict

PAGE_ROWS = 100
_MOST_IN_TITLE = 2
# What a table needs for its names and reasons, and for each GPU.
_TEXT_PIXELS, _GPU_PIXELS = 480, 70


def render_html(report: Report, *, kernels: bool = False) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    short_paths = _path_shortener([summary.name for summary in report.inputs])
    environment.filters.update(demangle=demangle, short_name=short_name, short_paths=short_paths)
    sections = list(outline.sections(report))
    style, narrow_style, script = map(_resource, ("page.css", "narrow.css", "page.js"))
    labels = [row.label for row in report.distributions]
    subjects = labels if len(labels) <= _MOST_IN_TITLE else [each.name for each in report.inputs]
    return environment.from_string(_resource("page.html")).render(
        report=report,
        outline=outline,
        subject=outline.joined(map(short_paths, list(dict.fromkeys(subjects))[:_MOST_IN_TITLE])),
        answers={"": answers(report)} | {str(sm): _answers_on(report, sm) for sm in report.targets},
        sections=sections,
        kernels=report.kernels if kernels else [],
        legend=outline.legend(line for section in sections for line in section.lines),
        reasons_of=_reasons,
        sms_with_kernel=_sms_with_kernel,
        worst_first=partial(sorted, key=lambda row: -worst_verdict(row.verdicts.values()).severity),
        page_rows=PAGE_ROWS,
        narrow_pixels=_TEXT_PIXELS + _GPU_PIXELS * len(report.targets),
        style=Markup(style),
        narrow_style=Markup(narrow_style),
        script=Markup(script),
        # Should escaping ever fail, the browser still runs only our script and fetches nothing.
        policy=f"default-src 'none'; style-src '{_digest(style)}' '{_digest(narrow_style)}'; "
        f"script-src '{_digest(script)}'",
    )


def _answers_on(report: Report, sm: Sm) -> list[Answer]:
    rows = [
        replace(row, targets=(sm,), causes=tuple(row.causes_on(sm)))
        for row in report.distributions
        if sm in row.targets
    ]
    return answers(replace(report, distributions=rows))


def _reasons(row: Row) -> dict[str, list[Sm]]:
    sms: dict[str, list[Sm]] = {}
    for sm, judgement in row.verdicts.items():
        if judgement.reason:
            sms.setdefault(judgement.reason, []).append(sm)
    return sms


def _sms_with_kernel(row: Row) -> list[Sm]:
    """Those for which the kernel that a row shows is the example."""
    shown = worst(row.verdicts.values()).kernel
    return [sm for sm, judgement in row.verdicts.items() if judgement.kernel == shown]


def _path_shortener(names: Sequence[str]) -> Callable[[str], str]:
    """A page is passed on, and its reader has no use for the folders of its author."""
    paths = [name for name in names if "/" in name.rstrip("/")]
    shared = os.path.commonprefix([name.rstrip("/") for name in paths]).rpartition("/")[0] + "/"  # noqa: RUF071

    def shorten(text: str) -> str:
        for name in sorted(paths, key=len, reverse=True):
            is_unique = sum(Path(each).name == Path(name).name for each in names) == 1
            text = text.replace(name, Path(name).name if is_unique else name.removeprefix(shared))
        return text

    return shorten


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
