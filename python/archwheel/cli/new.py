"""`archwheel new`: a table project that builds as it is."""

import argparse
import os
import shlex
from pathlib import Path

from archwheel.build.origin import recorded_origin, typed_origin
from archwheel.build.process import say
from archwheel.build.scaffold import write_project
from archwheel.runtime.fixes import archwheel_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a new or empty folder, whose name the project takes")
    add(
        "--from",
        dest="origin",
        metavar="URL",
        help="where its builds get archwheel: a wheel, an sdist, a checkout or a git+ URL "
        "(default: where this one came from)",
    )


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.normpath(Path(args.folder).expanduser().absolute()))
    origin = typed_origin(args.origin) if args.origin else recorded_origin()
    write_project(folder, origin)
    remedy = 'put "archwheel @ URL" in `requires` in pyproject.toml'
    if origin is None:
        say(f"note: this archwheel's origin is unknown; for pip and the workflow, {remedy}")
    elif "file://" in origin:
        say(f"note: it builds with {origin}; for other machines and the workflow, {remedy}")
    build = shlex.join(["build", str(folder), "--arch", "8.6;9.0", "--slice"])
    print(f"Wrote {folder}. To build it:\n  {archwheel_command()} {build}")
    return 0
