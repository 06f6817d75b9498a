"""`archwheel release`: the fat wheel, a slice per SM, the tools wheel and the sdist."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from archwheel.build.pack import deliver
from archwheel.build.plan_report import plan_text
from archwheel.build.process import say
from archwheel.build.release import (
    MEGABYTE,
    build_release,
    check_release,
    plan_release,
    system_is_manylinux,
)
from archwheel.build.request import Request
from archwheel.cli.build import open_workspace
from archwheel.cli.plan import TABLE_SOURCE, add_common_options
from archwheel.index.add import add_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_options(parser, "dist/index", TABLE_SOURCE)
    add = parser.add_argument
    add("--no-index", action="store_true", help="leave plain files in the output folder")
    add("--any-glibc", action="store_true", help="use this machine's compiler, whatever its glibc")


def run(args: argparse.Namespace) -> int:
    workspace = open_workspace(args, default_out="dist/index")
    request = Request(stack=args.stack, platform=args.platform, toolkit=args.toolkit)
    sysroot = not (args.any_glibc or system_is_manylinux(request.cpu))
    plan = plan_release(replace(request, manylinux=sysroot), workspace.source)
    say(plan_text(plan, workspace.source.version))
    workspace.make_out()
    with tempfile.TemporaryDirectory() as folder:
        files = build_release(plan, replace(workspace, out=Path(folder)))
        check_release(files, any_glibc=args.any_glibc, project=workspace.source)
        sizes = [f"{file.stat().st_size / MEGABYTE:6.2f} MB  {file.name}" for file in files]
        if args.no_index:
            for file in files:
                deliver(file, workspace.out)
        else:
            add_files(workspace.out, files)
    print(*sizes, f"Released into {workspace.out}", sep="\n")
    return 0
