"""The support table in the docs, from the SM table, the kernel table and the evidence."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.process import say
from archwheel.build.source import SourceTree
from archwheel.errors import GapError
from archwheel.formats.evidence import PACKAGED_EVIDENCE, Run, format_runs, read_runs, standing
from archwheel.project.stacks import find_stack
from archwheel.project.table import Op

PAGE = "docs/support.md"


def support_page(source: SourceTree) -> str:
    ops = list(source.ops.values())
    hashes = _hashes(source)
    runs = _current(read_runs(_evidence_path(source)), hashes)
    rows = [
        [
            str(sm),
            ", ".join(info.cards) or info.name,
            _wheels(sm),
            *(_cell(op, sm, runs, hashes[op.name]) for op in ops),
        ]
        for sm, info in sm_table().items()
    ]
    run_rows = [
        [f"`{run.op}`", f"`{run.variant}`", f"`{run.image}`", _text(run.gpu), _text(run.stack)]
        for run in runs
    ]
    template = Template(Path(__file__).with_name("support.md.in").read_text("utf-8"))
    return template.substitute(
        table=_table(["SM", "GPUs", "Wheels", *(f"`{op.name}`" for op in ops)], rows),
        runs=_table(["Op", "Variant", "Image", "GPU", "Stack"], run_rows)
        if runs
        else "No run is recorded for the present sources.",
    )


def write_support_page(source: SourceTree) -> None:
    page = source.root / PAGE
    page.parent.mkdir(exist_ok=True)
    page.write_text(support_page(source), "utf-8")


def check_support_page(source: SourceTree) -> None:
    page = source.root / PAGE
    if not page.exists() or page.read_text("utf-8") != support_page(source):
        raise GapError(f"{PAGE} does not match the kernels and the evidence; run: nox -s support")


def merge_evidence(source: SourceTree, files: Sequence[Path]) -> None:
    """Keeps only runs of the present sources. With no files, the stored runs stay as they are."""
    if not files:
        return
    hashes, merged = _hashes(source), read_runs(_evidence_path(source))
    for file in files:
        runs = read_runs(file)
        for op in sorted({run.op for run in set(runs) - set(_current(runs, hashes))}):
            say(f"{file}: the runs of {op!r} are of other sources and are left out")
        merged += runs
    _evidence_path(source).write_text(format_runs(_current(merged, hashes)), "utf-8")


def _evidence_path(source: SourceTree) -> Path:
    return source.package / PACKAGED_EVIDENCE.name


def _hashes(source: SourceTree) -> dict[str, str]:
    return {name: source.source_hash(op) for name, op in source.ops.items()}


def _current(runs: Iterable[Run], hashes: dict[str, str]) -> list[Run]:
    return sorted(run for run in runs if hashes.get(run.op) == run.source_hash)


def _wheels(sm: Sm) -> str:
    info = sm_table()[sm]
    if info.toolkit > find_stack().cuda:
        return f"needs CUDA {dotted(info.toolkit)}"
    return "slice and fat" if info.fat else "on request"


def _cell(op: Op, sm: Sm, runs: Sequence[Run], source_hash: str) -> str:
    known = sm_table()[sm].toolkit <= find_stack().cuda
    entries = []
    for variant in op.variants_for(sm):
        word = standing(runs, op.name, variant.name, source_hash, sm)
        entries.append(
            f"`{variant.name}` {'not compiled' if word == 'compiled' and not known else word}"
        )
    return "<br>".join(entries) or "no kernel"


def _text(outside: str) -> str:
    """A name from somebody's report stays text in the page."""
    return "".join(
        each if each.isalnum() or each in " -." else f"&#{ord(each)};" for each in outside
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
