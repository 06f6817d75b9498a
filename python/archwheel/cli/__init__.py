"""The `archwheel` command: argument parsing and printing only."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from archwheel import __version__
from archwheel.cli.streams import steady_streams
from archwheel.errors import ArchwheelError, ToolchainError

# Each is a module here with `add_arguments(parser)` and `run(args) -> int`. Only the one that is
# asked for is imported, so no command pays for another's dependencies.
COMMANDS = {
    "plan": "show what a build would compile, and why",
    "build": "build verified wheels of any CUDA project",
    "slice": "cut a finished wheel down to the code that a GPU would load",
    "toolchain": "fetch the pinned CUDA toolchain, and print the exports that use it",
    "new": "start a project whose ops are compiled and guarded per GPU",
    "release": "build the fat wheel, every slice and the sdist, as an index",
    "verify": "show which ops of a wheel, library or folder run on which GPUs",
    "index": "publish wheels in a static index",
    "install": "install the smallest wheel that covers this machine",
    "doctor": "explain why it will or will not run here",
    "selftest": "check each op and variant on the local GPUs",
}
# It tests archwheel's own ops, so it lives with them and is no part of the tool.
_ELSEWHERE = {"selftest": "archwheel.selftest.command"}

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    steady_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="archwheel", description="CUDA wheels per GPU architecture, proven from the binary."
    )
    parser.add_argument("--version", action="version", version=f"archwheel {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            command = import_module(_ELSEWHERE.get(name, f"archwheel.cli.{name}"))
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(words)
    try:
        return int(args.run(args))
    except ArchwheelError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would fail the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        return ToolchainError.exit_code
    except KeyboardInterrupt:
        print("archwheel: interrupted", file=sys.stderr)
        return _INTERRUPTED
