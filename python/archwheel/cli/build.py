"""`archwheel build`. Standard output is the finished wheels' paths, one a line."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from archwheel.build.foreign.plan import Options
from archwheel.build.foreign.source import Source, is_project, looks_like_source, read_source
from archwheel.build.foreign.wheels import build_foreign
from archwheel.build.foreign.workspace import open_copy
from archwheel.build.pack import deliver, pack_tools
from archwheel.build.plan import plan_project
from archwheel.build.plan_report import plan_text
from archwheel.build.process import say
from archwheel.build.request import Request
from archwheel.build.wheels import Workspace, build_wheels
from archwheel.cli.long_task import cleaning_up_when_terminated
from archwheel.cli.plan import add_build_options, read_request
from archwheel.errors import InputError
from archwheel.project.reader import find_project, is_table_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_options(parser, "a folder, an sdist or a requirement (default: here)")
    parser.add_argument(
        "--torch", metavar="VERSION", help="the torch to build against (default: the stack's)"
    )
    add = parser.add_argument_group("for a project with no [tool.archwheel] table").add_argument
    for names, dest, metavar, summary in (
        (["--ignore"], "ignore", "NAME", "accept the gaps of this op or library; * matches"),
        (["--with"], "requires", "REQUIREMENT", "a build requirement that it does not declare"),
        (["-C", "--config-setting"], "settings", "KEY=VALUE", "passed to its build backend"),
    ):
        add(*names, dest=dest, action="append", default=[], metavar=metavar, help=summary)


def open_workspace(args: argparse.Namespace, default_out: str) -> Workspace:
    source = find_project(args.source)
    if source is None:
        raise InputError(
            "there are no sources here; run this in a project's folder, or name one as SOURCE"
        )
    out = args.out or source.root / default_out
    return Workspace(source, out, args.build_dir, not args.no_compiler_cache)


def run(args: argparse.Namespace) -> int:
    print(*_build(args), sep="\n")
    return 0


def _build(args: argparse.Namespace) -> list[Path]:
    source = _named_source(args)
    request = replace(read_request(args), torch=args.torch)
    if source is None or (source.folder and is_table_project(source.folder)):
        return _build_table_project(args, request, source.folder if source else None)
    args.out = args.out or Path("dist").absolute()
    with open_copy(source, args.build_dir, args.out) as workspace:
        if is_table_project(workspace.project):
            return _build_table_project(args, request, workspace.project)
        options = Options(args.ignore, args.requires, args.settings, not args.no_compiler_cache)
        with cleaning_up_when_terminated():
            return build_foreign(workspace, request, options, args.out)


def _named_source(args: argparse.Namespace) -> Source | None:
    """None for the table project around the current folder."""
    # A list takes every word after it, the source too.
    for words in (args.arch, args.ops):
        if args.source is None and len(words) > 1 and looks_like_source(words[-1]):
            args.source = words.pop()
    if args.source is None:
        return read_source(".") if is_project(Path.cwd()) else None
    return read_source(args.source)


def _build_table_project(
    args: argparse.Namespace, request: Request, folder: Path | None
) -> list[Path]:
    if args.ignore or args.requires or args.settings:
        raise InputError(
            "--ignore, --with and -C are for a project with no [tool.archwheel] table; "
            "here `optional` in the table, or --allow-fallback, accepts a gap"
        )
    args.source = folder
    workspace = open_workspace(args, default_out="dist")
    source = workspace.source
    if request.tools_only:
        workspace.make_out()
        with tempfile.TemporaryDirectory() as staging:
            wheels = [deliver(pack_tools(source, Path(staging)), workspace.out)]
    else:
        plan = plan_project(request, source)
        # First, because an unquoted 8.6;12.1 arrives as 8.6.
        say(plan_text(plan, source.version))
        wheels = build_wheels(plan, workspace)
    return wheels
