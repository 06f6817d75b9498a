"""Runs `archwheel verify` on the action's inputs, one report for each wheel."""

import glob
import os
import secrets
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from archwheel.cli import main as archwheel
from archwheel.errors import InputError

# GitHub drops a summary of more than 1 MiB.
_SUMMARY_BYTES = 1_000_000


def _lines(name: str) -> list[str]:
    return list(filter(None, map(str.strip, os.environ.get(f"INPUT_{name}", "").splitlines())))


def _paths() -> list[str]:
    paths = []
    for pattern in _lines("WHEELS"):
        found = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        if not found:
            raise InputError(f"nothing matches {pattern!r}; correct `wheels`, or build first")
        paths += sorted(found)
    if not paths:
        raise InputError("`wheels` is empty; name the wheels, such as dist/*.whl")
    return list(dict.fromkeys(paths))


def _verify() -> int:
    # GitHub does not enforce `required`, and with no list a report has no verdict and passes.
    if not _lines("ARCH"):
        raise InputError('`arch` is required; name the GPUs to serve, such as arch: "8.6;12.1"')
    names = ("ARCH", "IGNORE", "BASELINE", "DRIVER")
    options = [f"--{name.lower()}={value}" for name in names for value in _lines(name)]
    worst = 0
    for path in _paths():
        with redirect_stdout(StringIO()) as report:
            worst = max(worst, archwheel(["verify", "--markdown", *options, "--", path]))
        print(report.getvalue(), flush=True)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(summary).open("ab") as file:
                text = report.getvalue().encode() + b"\n"
                fits = file.tell() + len(text) <= _SUMMARY_BYTES
                file.write(text if fits else b"One report is too long for here; see the log.\n\n")
    return worst


def main() -> int:
    # Names from a wheel must not be read as workflow commands.
    token = secrets.token_hex()
    print(f"::stop-commands::{token}", flush=True)
    try:
        return _verify()
    except InputError as error:
        print(f"archwheel: {error}", file=sys.stderr)
        return error.exit_code
    finally:
        print(f"::{token}::", flush=True)


if __name__ == "__main__":
    sys.exit(main())
