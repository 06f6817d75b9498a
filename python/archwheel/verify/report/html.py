"""The report as one page that needs no other file and no network."""

import base64
import hashlib
from importlib.resources import files

import jinja2
from markupsafe import Markup

from archwheel.verify.names import demangle, printable, short_name
from archwheel.verify.report import outline
from archwheel.verify.results import Report


def render_html(report: Report, *, kernels: bool = False) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(demangle=demangle, short_name=short_name)
    sections = list(outline.sections(report))
    style, script = _resource("page.css"), _resource("page.js")
    return environment.from_string(_resource("page.html")).render(
        report=report,
        outline=outline,
        sections=sections,
        kernels=report.kernels if kernels else [],
        legend=outline.legend(line for section in sections for line in section.lines),
        style=Markup(style),
        script=Markup(script),
        # Should escaping ever fail, the browser still runs only our script and fetches nothing.
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
