"""The index's front page: for each project, a support table and a command for each GPU."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined, Template

from archwheel.arch.cards import cards_of
from archwheel.arch.sm import Sm, sm_table
from archwheel.formats.evidence import Run, built_standing, read_runs
from archwheel.index.catalog import FIRST_READER, PROJECT, Entry
from archwheel.index.choose import best_wheel, gets_ptx, serves
from archwheel.index.pages import file_path, page_path
from archwheel.index.requirements import torch_to_bring
from archwheel.index.roots import line_of
from archwheel.runtime.fit import in_words, numbers

_ARM = "aarch64"
_CPUS = {"x86_64": "x86-64", _ARM: "Arm"}
_VERDICTS = {
    "runs": "all of it has code for this GPU",
    "doubt": "some of it is unproven on this GPU",
    "gap": "some of it cannot run on this GPU",
}


class Cell(NamedTuple):
    # Its style: native, ptx or none.
    kind: str
    code: str
    remark: str = ""


@dataclass(frozen=True)
class Offer:
    """One command, and the wheels that it gives on different CPUs and Pythons."""

    wheels: list[Entry] = field(default_factory=list)

    @property
    def audience(self) -> str:
        cpus = dict.fromkeys(_CPUS.get(each.cpu or "", each.cpu or "any") for each in self.wheels)
        pythons = sorted(set(filter(None, map(_python_words, self.wheels))))
        return " and ".join(cpus) + " CPUs" + "".join(f", Python {each}" for each in pythons)


@dataclass(frozen=True)
class Row:
    sm: Sm
    cards: str
    cells: dict[str, Cell]
    offers: list[Offer]
    # Whom the offers leave out, in words.
    lacking: str


@dataclass(frozen=True)
class Line:
    """One project's wheels for one CUDA line and torch."""

    anchor: str
    newest: Entry
    columns: list[str]
    rows: list[Row]
    fat: list[Offer]


def landing_page(entries: Sequence[Entry]) -> str:
    live = [entry for entry in entries if entry.yanked is None and entry.is_wheel]
    by_project = _grouped(live, lambda entry: entry.name)
    runs = read_runs()
    projects = {
        name: _lines(wheels, runs, f"{name}-" if len(by_project) > 1 else "")
        for name, wheels in sorted(by_project.items())
    }
    own = by_project.get(PROJECT, ())
    tools = [each for each in own if each.manifest is None and each.version >= FIRST_READER]
    return _template().render(
        projects=projects,
        first_reader=FIRST_READER,
        tools=max(tools, key=lambda entry: entry.version, default=None),
        entries=sorted(entries, key=lambda entry: (entry.release, entry.filename), reverse=True),
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"shell": shlex.quote, "in_words": in_words}
    text = files("archwheel.index").joinpath("landing.html").read_text("utf-8")
    helpers = {"file_path": file_path, "page_path": page_path, "torch_to_bring": torch_to_bring}
    return environment.from_string(text, helpers | {"gpus": sm_table()})


def _lines(wheels: Sequence[Entry], runs: Sequence[Run], prefix: str) -> list[Line]:
    compiled = [wheel for wheel in wheels if wheel.manifest]
    lines = []
    for root, in_line in _grouped(compiled, lambda wheel: line_of(wheel.compiled.stack)).items():
        newest = max(in_line, key=lambda wheel: wheel.release)
        columns = list(newest.compiled.ops) or ["Code"]
        older = {sm for wheel in in_line for sm in wheel.compiled.targets}
        rows = [_row(in_line, sm, columns, runs) for sm in sorted({*older, *sm_table()})]
        fat = _offers([wheel for wheel in in_line if wheel.root == root], [])
        lines.append(Line(prefix + root.replace("/", "-"), newest, columns, rows, fat))
    return sorted(lines, key=lambda line: _recency(line.newest), reverse=True)


def _recency(wheel: Entry) -> tuple[tuple[int, ...], ...]:
    return numbers(wheel.compiled.stack.cuda), numbers(wheel.compiled.stack.min_torch)


def _row(wheels: Sequence[Entry], sm: Sm, columns: Sequence[str], runs: Sequence[Run]) -> Row:
    info = sm_table().get(sm)
    only_arm = info is not None and (info.jetson or info.cpu == _ARM)
    offers = _offers([w for w in wheels if serves(w, sm) and (w.cpu == _ARM or not only_arm)], [sm])
    cells = {
        column: _cell(offers[0].wheels[0], column, sm, runs) if offers else Cell("none", "none")
        for column in columns
    }
    arm_cards = ", ".join(card.name for card in cards_of(sm) if card.cpu == _ARM)
    lacking = "" if offers else "No wheel here."
    if only_arm and not offers:
        lacking = "These are Arm machines, and there is no Arm wheel for them here."
    elif arm_cards and offers and not any(w.cpu == _ARM for each in offers for w in each.wheels):
        lacking = f"Not for {arm_cards}, whose CPU is Arm."
    known = (info.series, *info.cards) if info else [card.name for card in cards_of(sm)[:4]]
    return Row(sm, ", ".join(filter(None, known)), cells, offers, lacking)


def _cell(wheel: Entry, op: str, sm: Sm, runs: Sequence[Run]) -> Cell:
    ops = wheel.compiled.ops
    if not ops:
        verdict = wheel.verdicts.get(sm) or ""
        kind = "ptx" if gets_ptx(wheel, sm) or verdict != "runs" else "native"
        return Cell(kind, "PTX" if gets_ptx(wheel, sm) else "native", _VERDICTS.get(verdict, ""))
    for variant in ops[op].variants_for(sm) if op in ops else ():
        if image := variant.image_for(sm):
            standing = built_standing(runs, op, variant, sm) if image.sm == sm else ""
            remark = "tested on this GPU" if standing == "run" else "not tested on this GPU"
            kind = "ptx" if image.ptx else "native"
            return Cell(kind, f"{'PTX' if image.ptx else 'native'} {image}", remark)
    return Cell("none", "none", "no kernel for this GPU")


def _offers(wheels: Sequence[Entry], sms: Sequence[Sm]) -> list[Offer]:
    offers: dict[str, Offer] = defaultdict(Offer)
    alike = _grouped(wheels, lambda wheel: f"{wheel.cpu} {sorted(wheel.python_tags)}")
    for _, rivals in sorted(alike.items(), reverse=True):
        if best := best_wheel(rivals, sms):
            offers[f"{best.version} {best.root}" if best.label else best.path].wheels.append(best)
    return list(offers.values())


def _python_words(wheel: Entry) -> str:
    """Empty unless its tags are for CPython alone."""
    tag = min(wheel.python_tags)
    if not tag.startswith("cp3"):
        return ""
    later = " or later" if tag.endswith("abi3") else " free-threaded" * tag.endswith("t")
    return f"3.{tag[3:].partition('-')[0]}{later}"


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return dict(groups)
