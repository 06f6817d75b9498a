"""`archwheel verify`."""

import argparse
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from archwheel.arch.parse import ArchList, parse_arch_list
from archwheel.cli.long_task import (
    MOST_JOBS,
    cleaning_up_when_terminated,
    default_jobs,
    progress_bar,
)
from archwheel.cli.streams import write_result
from archwheel.errors import GapError, InputError, ToolchainError
from archwheel.runtime.installers import INSTALLER_NAMES
from archwheel.verify import FAIL_LEVELS, Report, Verdict, render_text, verify_paths
from archwheel.verify.document import json_schema
from archwheel.verify.report.markdown import render_markdown
from archwheel.verify.sources.selection import CPUS, Selection, cpu_named

_LOWEST_DRIVER = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="INPUT",
        help="wheel, library, folder, installed distribution, requirement, URL, "
        "requirements or lock file, conda package, or saved container image",
    )
    add(
        "--arch",
        action="append",
        metavar="LIST",
        help='GPUs such as "8.6;12.1" (default: the manifest\'s, else those in this machine)',
    )
    add(
        "--driver",
        type=driver_branch,
        metavar="N",
        help="check images against a driver, such as 570",
    )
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
    add("--jobs", type=int, metavar="N", help=f"worker processes (default: up to {MOST_JOBS})")
    add("--schema", action=_PrintSchema, nargs=0, help="print the JSON report's schema and exit")
    add = parser.add_argument_group("requirements, lock files and images").add_argument
    add(
        "--python",
        "--python-version",
        type=_python,
        metavar="3.N",
        help="resolve for this Python (default: the one that runs archwheel)",
    )
    add("--cpu", type=cpu_named, choices=CPUS, help="and for this CPU (default: this machine's)")
    add(
        "--deps",
        action=argparse.BooleanOptionalAction,
        help="take dependencies too (default: for requirements, not for installed distributions)",
    )
    add(
        "--extra",
        "--group",
        action="append",
        default=[],
        type=canonicalize_name,
        metavar="NAME",
        help="take this extra or dependency group of a lock file; may be repeated",
    )
    add(
        "--installer",
        choices=INSTALLER_NAMES,
        help="which resolves (default: uv if it has index settings, else pip)",
    )


def run(args: argparse.Namespace) -> int:
    asked = parse_arch_list(args.arch) if args.arch else ArchList((), ())
    for note in asked.notes:
        print(f"archwheel: {note}", file=sys.stderr)
    if args.jobs is not None and args.jobs < 1:
        raise InputError("--jobs must be 1 or more")
    if args.html:
        _check_page_path(args.html)
    with cleaning_up_when_terminated(), progress_bar() as progress:
        report = verify_paths(
            args.paths,
            asked.targets,
            driver=args.driver,
            ops=not args.no_ops,
            ignore=[
                part.strip() for each in args.ignore for part in each.split(",") if part.strip()
            ],
            baseline=args.baseline,
            jobs=args.jobs or default_jobs(),
            progress=progress,
            fail_on=args.fail_on,
            machines=asked.machines,
            cpus=asked.cpus,
            selection=Selection(
                args.python, args.cpu, args.deps, tuple(args.extra), args.installer
            ),
        )
    if args.html:
        _write_page(report, args)
    write_result(_render(report, args))
    return GapError.exit_code if report.ok is False else 0


def _write_page(report: Report, args: argparse.Namespace) -> None:
    from archwheel.verify.report.html import render_html

    try:
        args.html.write_text(render_html(report, kernels=args.kernels), "utf-8")
    except OSError as error:
        cause = f"cannot write {args.html}: {error.strerror}"
        raise ToolchainError(f"{cause}; give --html another place") from error


def _python(text: str) -> tuple[int, ...]:
    match = re.fullmatch(
        r"(?:python|cp|py)? ?3\.?([6-9]|[1-9][0-9])(?:\.([0-9]{1,2}))?", text.strip().lower()
    )
    if match is None:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a Python version; write one such as 3.12"
        )
    return 3, *map(int, filter(None, match.groups()))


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


def driver_branch(text: str) -> int:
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


class _PrintSchema(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(json_schema(), end="")
        parser.exit()
