"""The index's front page: the support table, and a command for each GPU."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm, sm_table
from archwheel.formats.evidence import Run, read_runs, standing
from archwheel.index.catalog import Entry
from archwheel.index.choose import best_wheel, covers
from archwheel.index.pages import file_path
from archwheel.index.requirements import requirements


@dataclass(frozen=True)
class _Offer:
    """One command. It serves each CPU type that has a wheel of that version."""

    wheel: Entry
    cpus: list[str]


def landing_page(entries: Sequence[Entry]) -> str:
    live = [entry for entry in entries if entry.yanked is None and entry.is_wheel]
    lines = defaultdict(list)
    for entry in live:
        if entry.manifest:
            lines[entry.root.split("/")[0]].append(entry)
    tools = [entry for entry in live if entry.manifest is None]

    return _template().render(
        cell=partial(_cell, read_runs()),
        gpus=sm_table(),
        lines=[
            (max(wheels, key=lambda wheel: wheel.release), wheels)
            for _, wheels in sorted(lines.items(), reverse=True)
        ],
        tools=max(tools, key=lambda entry: entry.version, default=None),
        entries=sorted(entries, key=lambda entry: (entry.release, entry.filename), reverse=True),
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    text = files("archwheel.index").joinpath("landing.html").read_text("utf-8")
    helpers = {"file_path": file_path, "offers": _offers, "requirements": requirements}
    return environment.from_string(text, helpers)


def _cell(runs: Sequence[Run], wheel: Entry, op: str, sm: Sm) -> tuple[Image, str] | None:
    """The image that `op` runs on `sm`, and how far that code was tested."""
    built = wheel.compiled.ops.get(op)
    for variant in built.variants_for(sm) if built else ():
        if image := variant.image_for(sm):
            exact = image.sm == sm and not image.ptx
            tested = standing(runs, op, variant.name, variant.source_hash, sm)
            return image, tested if exact else "compiled"
    return None


def _offers(wheels: Sequence[Entry], sm: Sm) -> list[_Offer]:
    covering = [wheel for wheel in wheels if covers(wheel.compiled, sm)]
    cpus = {str(wheel.cpu) for wheel in covering}
    # A GPU that comes with one CPU type is offered wheels for another only for want of its own.
    cpus = (cpus & {sm_table()[sm].cpu}) or cpus
    by_version: dict[str, _Offer] = {}
    for cpu in sorted(cpus, reverse=True):
        if best := best_wheel([wheel for wheel in covering if wheel.cpu == cpu], [sm]):
            by_version.setdefault(str(best.version), _Offer(best, [])).cpus.append(cpu)
    return list(by_version.values())
