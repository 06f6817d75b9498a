"""`archwheel build`. Standard output is the finished wheels' paths, one a line."""

import argparse
import tempfile
from pathlib import Path

from archwheel.build.pack import deliver, pack_tools
from archwheel.build.plan import make_plan
from archwheel.build.plan_report import plan_text
from archwheel.build.process import say
from archwheel.build.source import find_source
from archwheel.build.wheels import Workspace, build_wheels
from archwheel.cli.plan import add_build_options, read_request
from archwheel.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_build_options(parser)


def open_workspace(args: argparse.Namespace, default_out: str) -> Workspace:
    source = find_source(args.source)
    if source is None:
        raise InputError(
            "there are no sources here; run this in a checkout or an unpacked sdist of archwheel, "
            "or name one as SOURCE"
        )
    out = args.out or source.root / default_out
    return Workspace(source, out, args.build_dir, not args.no_compiler_cache)


def run(args: argparse.Namespace) -> int:
    request = read_request(args)
    workspace = open_workspace(args, default_out="dist")
    source = workspace.source
    if request.tools_only:
        workspace.make_out()
        with tempfile.TemporaryDirectory() as folder:
            wheels = [deliver(pack_tools(source, Path(folder)), workspace.out)]
    else:
        plan = make_plan(request, source.ops)
        # First, because an unquoted 8.6;12.1 arrives as 8.6.
        say(plan_text(plan, source.version))
        wheels = build_wheels(plan, workspace)
    print(*wheels, sep="\n")
    return 0
