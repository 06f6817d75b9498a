"""`archwheel plan`, and the options that it shares with `archwheel build`."""

import argparse
import sys
from pathlib import Path

from archwheel import __version__
from archwheel.build.plan import make_plan, plan_project
from archwheel.build.plan_report import plan_json, plan_text
from archwheel.build.request import ARCH_VARIABLE, Request
from archwheel.errors import InputError
from archwheel.project.inspection import check_files
from archwheel.project.reader import find_project, is_table_project
from archwheel.project.stacks import stack_table
from archwheel.project.table import kernel_table

TABLE_SOURCE = "a folder with a [tool.archwheel] table (default: here)"


def add_build_options(parser: argparse.ArgumentParser, source_help: str = TABLE_SOURCE) -> None:
    add = parser.add_argument
    for option, summary in (
        (
            "--arch",
            f'the GPUs: "8.6;12.1", sm_90a, 8.9+PTX, Hopper, native, fat, or none for the tools '
            f"alone (default: {ARCH_VARIABLE}, else this machine's GPUs)",
        ),
        ("--ops", "only these ops (default: all)"),
    ):
        add(option, nargs="+", action="extend", default=[], metavar="LIST", help=summary)
    add("--slice", action="store_true", help="one wheel per SM")
    add("--allow-fallback", action="store_true", help="accept SMs for which an op has no kernel")
    add("--manylinux", action="store_true", help="use conda-forge's compiler for glibc 2.28")
    add("--nvcc-flags", default="", metavar="FLAGS", help="for example --nvcc-flags=-lineinfo")
    add_common_options(parser, "dist", source_help)


def add_common_options(parser: argparse.ArgumentParser, default_out: str, source_help: str) -> None:
    """Those that `archwheel release` takes too."""
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help=source_help)
    add("--stack", default="default", metavar="NAME", help=f"{', '.join(stack_table())} or newest")
    add("--platform", metavar="CPU", help="x86_64 or aarch64 (default: this machine's)")
    add("--toolkit", metavar="DIR", help="a CUDA toolkit to use instead of the pinned one")
    add("--out", type=_folder, metavar="DIR", help=f"the output folder (default: {default_out})")
    add("--build-dir", type=_folder, metavar="DIR", help="for intermediate files (default: build)")
    add("--no-compiler-cache", action="store_true", help="compile without sccache")


def read_request(args: argparse.Namespace) -> Request:
    # A list takes every word after it, the source folder too.
    for words in (args.arch, args.ops):
        if args.source is None and len(words) > 1 and is_table_project(Path(words[-1])):
            args.source = words.pop()
    return Request(
        arch=args.arch,
        slice=args.slice,
        ops=args.ops,
        allow_fallback=args.allow_fallback,
        stack=args.stack,
        platform=args.platform,
        toolkit=args.toolkit,
        manylinux=args.manylinux,
        nvcc_flags=args.nvcc_flags,
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_options(parser)
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")


def run(args: argparse.Namespace) -> int:
    request = read_request(args)
    source = find_project(args.source)
    if request.tools_only:
        raise InputError("the arch list `none` compiles nothing, so there is no plan to show")
    plan = plan_project(request, source) if source else make_plan(request, kernel_table())
    if source:
        check_files(source, (each.op for each in plan.whole.ops if each.images))
    version = source.version if source else __version__
    if args.json:
        for note in plan.notes:
            print(f"note: {note}", file=sys.stderr)
    print(plan_json(plan, version) if args.json else plan_text(plan, version))
    return 0


def _folder(text: str) -> Path:
    return Path(text).expanduser().absolute()
