"""`archwheel new`: a table project that builds as it is."""

import argparse
import os
import shlex
from pathlib import Path

from archwheel import __version__
from archwheel.build.origin import recorded_origin, typed_origin
from archwheel.build.process import say
from archwheel.build.scaffold import write_project
from archwheel.errors import ArchwheelError
from archwheel.index.fetch import fetch_catalog
from archwheel.runtime.fixes import archwheel_command
from archwheel.runtime.index_url import known_index

_TOOLS_WHEEL = f"archwheel-{__version__}-py3-none-any.whl"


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
    origin = typed_origin(args.origin) if args.origin else recorded_origin() or _index_origin()
    write_project(folder, origin)
    remedy = 'put "archwheel @ URL" in `requires` in pyproject.toml'
    if origin is None:
        say(f"note: this archwheel's origin is unknown; for pip and the workflow, {remedy}")
    elif "file://" in origin:
        say(f"note: it builds with {origin}; for other machines and the workflow, {remedy}")
    build = shlex.join(["build", str(folder), "--arch", "8.6;9.0", "--slice"])
    print(f"Wrote {folder}. To build it:\n  {archwheel_command()} {build}")
    return 0


def _index_origin() -> str | None:
    """The tools wheel of this version, in the index that this environment installs from."""
    try:
        index = known_index("archwheel")
        top, entries = fetch_catalog(index) if index else ("", [])
    except ArchwheelError as error:
        say(f"note: {error}")
        return None
    tools = (each for each in entries if each.filename == _TOOLS_WHEEL)
    return next((typed_origin(top + each.path) for each in tools), None)
