"""`archwheel verify`."""

import argparse
import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from archwheel.arch.parse import parse_arch_list
from archwheel.errors import GapError, InputError
from archwheel.verify import FAIL_LEVELS, Report, Verdict, render_text, verify_paths
from archwheel.verify.names import printable
from archwheel.verify.report.document import json_schema
from archwheel.verify.report.markdown import render_markdown
from archwheel.verify.scan import Progress

# Each worker may hold an image of over 100 MB, and more workers soon wait on one large file.
_MOST_JOBS = 2
_LOWEST_DRIVER = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="wheel, library, folder or installed distribution")
    add(
        "--arch",
        action="append",
        metavar="LIST",
        help='GPUs such as "8.6;12.1" (default: the manifest\'s, else those in this machine)',
    )
    add("--driver", type=_driver, metavar="N", help="check images against a driver, such as 570")
    add(
        "--fail-on",
        choices=[level.value for level in FAIL_LEVELS],
        type=str.lower,
        default=Verdict.GAP,
        help="exit 1 at this verdict or a worse one (default: gap)",
    )
    add("--all", action="store_true", help="list every op, each with its reason")
    add("--kernels", action="store_true", help="list every kernel too")
    add("--no-ops", action="store_true", help="skip tracing ops: judge libraries by their kernels")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="GLOB",
        help="let the gaps of matching ops and libraries pass; may be repeated",
    )
    add("--baseline", type=Path, metavar="OLD.json", help="fail only on gaps that are not in it")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the report as JSON")
    formats.add_argument("--markdown", action="store_true", help="print the report as Markdown")
    add("--html", type=Path, metavar="FILE", help="also write the report as one page")
    add("--jobs", type=int, metavar="N", help=f"worker processes (default: up to {_MOST_JOBS})")
    add("--schema", action=_PrintSchema, nargs=0, help="print the JSON report's schema and exit")


def run(args: argparse.Namespace) -> int:
    targets = None
    if args.arch:
        asked = parse_arch_list(args.arch)
        targets = asked.targets
        for note in asked.notes:
            print(f"archwheel: {note}", file=sys.stderr)
    if args.jobs is not None and args.jobs < 1:
        raise InputError("--jobs must be 1 or more")
    if args.html:
        _check_page_path(args.html)
    with _cleaning_up_when_terminated(), _progress_bar() as progress:
        report = verify_paths(
            args.paths,
            targets,
            driver=args.driver,
            ops=not args.no_ops,
            ignore=[
                part.strip() for each in args.ignore for part in each.split(",") if part.strip()
            ],
            baseline=args.baseline,
            jobs=args.jobs or min(_cores(), _MOST_JOBS),
            progress=progress,
            fail_on=args.fail_on,
        )
    if args.html:
        from archwheel.verify.report.html import render_html

        args.html.write_text(render_html(report, kernels=args.kernels), "utf-8")
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(_render(report, args).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
    return GapError.exit_code if report.ok is False else 0


def _render(report: Report, args: argparse.Namespace) -> str:
    if args.json:
        return report.to_json(args.kernels)
    if args.markdown:
        return render_markdown(report, kernels=args.kernels)
    return render_text(
        report,
        width=min(shutil.get_terminal_size((120, 0)).columns, 140),
        color=sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb",
        every_op=args.all,
        kernels=args.kernels,
    )


def _driver(text: str) -> int:
    match = re.fullmatch(r"[rv]?([0-9]{1,4})(\.[0-9x]+)*", text.strip().lower())
    if match is None or int(match[1]) < _LOWEST_DRIVER:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a driver version; write the one that nvidia-smi shows, such as 570 "
            "or 570.86.15, and not the CUDA version"
        )
    return int(match[1])


def _check_page_path(path: Path) -> None:
    """`--html a.whl b.whl` must not overwrite a.whl."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}; give --html a file name in a folder that exists")
    if path.is_file():
        with path.open("rb") as file:
            if b"\0" in file.read(1024):
                raise InputError(
                    f"--html would overwrite {path}, which is not a page; name another"
                )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


class _PrintSchema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(json_schema(), end="")
        parser.exit()


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """By default SIGTERM skips `finally`, which would leave unpacked libraries behind."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task("", total=1.0)

    def show(done: float, path: str) -> None:
        bar.update(task, completed=done, description=printable(path))
        # Not sooner: its thread must not exist yet when the workers are forked.
        bar.start()

    try:
        yield show
    finally:
        bar.stop()
