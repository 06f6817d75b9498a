"""The support table in the docs, from the SM table, the kernel table and the evidence."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.plan import plan_project
from archwheel.build.process import say
from archwheel.build.request import Request
from archwheel.build.source_hash import source_hash
from archwheel.errors import ArchwheelError, GapError
from archwheel.formats.evidence import PACKAGED_EVIDENCE, Run, format_runs, read_runs, standing
from archwheel.formats.manifest import BuiltVariant, Manifest, manifest_path
from archwheel.project.model import Project
from archwheel.project.ops import Op
from archwheel.project.reader import read_project
from archwheel.project.stacks import find_stack, stack_table

PAGE = "docs/support.md"


def support_page(source: Project) -> str:
    ops = list(source.ops.values())
    runs = _current(source, read_runs(_evidence_path(source)))
    hashes = {op.name: source_hash(source, op, find_stack()) for op in ops}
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
        [f"`{run.op}`", f"`{run.variant}`", _image(run), _text(run.gpu), _text(run.stack)]
        for run in runs
    ]
    template = Template(Path(__file__).with_name("support.md.in").read_text("utf-8"))
    return template.substitute(
        table=_table(["SM", "GPUs", "Wheels", *(f"`{op.name}`" for op in ops)], rows),
        runs=_table(["Op", "Variant", "Image", "GPU", "Stack"], run_rows)
        if runs
        else "No run is recorded for the present code.",
    )


def write_support_page(source: Project) -> None:
    page = source.root / PAGE
    page.parent.mkdir(exist_ok=True)
    page.write_text(support_page(source), "utf-8")


def check_support_page(source: Project) -> None:
    page = source.root / PAGE
    if not page.exists() or page.read_text("utf-8") != support_page(source):
        raise GapError(
            f"{PAGE} does not match the kernels and the evidence; run `nox -s support`, "
            "which needs no GPU"
        )


def merge_evidence(source: Project, files: Sequence[Path]) -> None:
    """Keeps the runs, stored or in `files`, whose images the present sources compile to."""
    path = _evidence_path(source)
    runs = {run for file in (path, *files) for run in read_runs(file)}
    kept = _current(source, runs)
    changed = sorted(runs.difference(kept))
    for stack in sorted({run.stack for run in changed}):
        of_stack = [run for run in changed if run.stack == stack]
        compiled = _compile_again(source, stack, of_stack)
        for run in of_stack:
            variant = compiled.get((run.op, run.variant))
            if variant and variant.image_hashes.get(run.image) == run.image_hash:
                kept.append(replace(run, source_hash=variant.source_hash))
            else:
                say(f"Left out a run of other code: {run.op!r}, {run.variant!r}, {run.image}")
    path.write_text(format_runs(kept), "utf-8")


def _compile_again(
    source: Project, stack: str, runs: Iterable[Run]
) -> dict[tuple[str, str], BuiltVariant]:
    """The variants as they are now, with the images that those runs loaded."""
    variants = {(op.name, each.name): each for op in source.ops.values() for each in op.variants}
    ops, arch = set(), set()
    for run in runs:
        if run.image_hash and (variant := variants.get((run.op, run.variant))):
            ops.add(run.op)
            typed = run.image._replace(suffix="") if variant.suffix else run.image
            arch |= {str(typed), str(typed._replace(ptx=False))}
    if not ops or stack not in stack_table():
        return {}

    # It needs the verifier's dependencies, and checking the page does not.
    from archwheel.build.wheels import Workspace, build_wheels

    request = Request(sorted(arch), ops=sorted(ops), allow_fallback=True, stack=stack)
    with TemporaryDirectory() as out:
        (wheel,) = build_wheels(plan_project(request, source), Workspace(source, Path(out)))
        with ZipFile(wheel) as archive:
            manifest = Manifest.from_json(archive.read(manifest_path(source.package)))
    return {(op, each.name): each for op, built in manifest.ops.items() for each in built.variants}


def _evidence_path(source: Project) -> Path:
    return source.package_dir / PACKAGED_EVIDENCE.name


def _current(source: Project, runs: Iterable[Run]) -> list[Run]:
    present = {
        (op.name, stack.name): source_hash(source, op, stack)
        for op in source.ops.values()
        for stack in stack_table().values()
    }
    return sorted(run for run in runs if present.get((run.op, run.stack)) == run.source_hash)


def _wheels(sm: Sm) -> str:
    info = sm_table()[sm]
    if info.toolkit > find_stack().cuda:
        return f"needs CUDA {dotted(info.toolkit)}"
    return "slice and fat" if info.fat else "on request"


def _cell(op: Op, sm: Sm, runs: Sequence[Run], sources: str) -> str:
    known = sm_table()[sm].toolkit <= find_stack().cuda
    entries = []
    for variant in op.variants_for(sm):
        word = standing(runs, op.name, variant.name, sources, sm)
        entries.append(
            f"`{variant.name}` {'not compiled' if word == 'compiled' and not known else word}"
        )
    return "<br>".join(entries) or "no kernel"


def _image(run: Run) -> str:
    return f"`{run.image}`" + (", modelled" if run.is_modelled else "")


def _text(outside: str) -> str:
    """A name from somebody's report stays text in the page."""
    return "".join(
        each if each.isalnum() or each in " -." else f"&#{ord(each)};" for each in outside
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="nox -s support --")
    parser.add_argument("files", nargs="*", type=Path, help="from the GPU suite or selftest")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    parser.add_argument("--source", type=Path, default=Path(), help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.check and args.files:
        parser.error("--check changes nothing, so it takes no files")
    try:
        source = read_project(args.source)
        if args.check:
            check_support_page(source)
        else:
            merge_evidence(source, args.files)
            write_support_page(source)
    except ArchwheelError as error:
        say(f"archwheel: {error}")
        return error.exit_code
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
