"""`archwheel slice`. Standard output is the finished wheels' paths, one a line."""

import argparse
import sys
from pathlib import Path

from archwheel.arch.parse import parse_arch_list
from archwheel.cli.long_task import cleaning_up_when_terminated, progress_bar
from archwheel.slicing import Slice, slice_wheel

_MEGABYTE = 10**6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheel", type=Path, metavar="WHEEL", help="a finished Linux wheel of any project")
    add(
        "--arch",
        action="append",
        required=True,
        metavar="LIST",
        help='GPUs such as "8.6;12.1", or native; +PTX keeps the PTX for later GPUs too',
    )
    add("--together", action="store_true", help="one wheel for all of them, not one for each")
    add("--keep-version", action="store_true", help="do not add the GPU to the version")
    add("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")


def run(args: argparse.Namespace) -> int:
    arch, wheel = parse_arch_list(args.arch), args.wheel.expanduser()
    for note in arch.notes:
        _say(f"archwheel: {note}")
    with cleaning_up_when_terminated(), progress_bar() as progress:
        slices = slice_wheel(
            wheel,
            arch,
            args.out.expanduser(),
            together=args.together,
            keep_version=args.keep_version,
            progress=progress,
        )
    for each in slices:
        _say(_summary(each, wheel.stat().st_size))
        for note in each.notes:
            _say(f"  note: {note}")
        print(each.path, flush=True)
    return 0


def _summary(result: Slice, before: int) -> str:
    after, manifest = result.path.stat().st_size, result.manifest
    driver = f", needs driver {manifest.min_driver} or later" if manifest.min_driver else ""
    return (
        f"Sliced for {', '.join(map(str, manifest.targets))}: {before / _MEGABYTE:,.1f} MB to "
        f"{after / _MEGABYTE:,.1f} MB ({after / before:.0%}){driver}"
    )


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
