"""The composite actions of .github/actions/. Their inputs arrive as INPUT_ variables."""

import glob
import os
import secrets
import shlex
import zipfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from archwheel.cli import main as archwheel
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, find_manifest
from archwheel.project.reader import is_table_project
from pipeline import pages

# GitHub drops a summary of more than 1 MiB.
_SUMMARY_BYTES = 1_000_000
_NAME_THE_GPUS = '`arch` is required; name the GPUs to serve, such as arch: "8.6;12.1"'


def _verify() -> int:
    gpus = {path: _options("arch") or _own_gpus(path) for path in _matches("wheels")}
    options = _options("ignore", "baseline", "driver", "fail-on")
    worst = 0
    for path, arch in gpus.items():
        with redirect_stdout(StringIO()) as report:
            worst = max(worst, archwheel(["verify", "--markdown", *arch, *options, "--", path]))
        print(report.getvalue(), flush=True)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(summary).open("ab") as file:
                text = report.getvalue().encode() + b"\n"
                fits = file.tell() + len(text) <= _SUMMARY_BYTES
                file.write(text if fits else b"One report is too long for here; see the log.\n\n")
    return worst


def _wheels() -> int:
    if not _lines("arch"):
        raise InputError(_NAME_THE_GPUS)
    try:
        options = [*_options("arch", "out"), *shlex.split(" ".join(_lines("options")))]
    except ValueError as error:
        raise InputError(f"cannot split `options` ({error}); quote them as in a shell") from None
    sources = _lines("source") or ["."]
    if all(source.endswith(".whl") for source in sources):
        commands = [["slice", *options, "--", wheel] for wheel in _matches("source")]
    else:
        commands = [["build", *options, *_build_options(each), "--", each] for each in sources]
    return next(filter(None, map(archwheel, commands)), 0)


def _build_options(source: str) -> list[str]:
    # A table says itself where an op is absent.
    return ["--slice", *([] if is_table_project(Path(source)) else _options("ignore"))]


def _publish() -> int:
    files = pages.files_in(Path(os.environ["INPUT_FOLDER"]).absolute())
    subfolder = Path("".join(_lines("pages-folder")).strip("/"))
    if {"..", ".git"} & set(subfolder.parts):
        raise InputError(f"`pages-folder` is {subfolder}; name a folder of the site, such as whl")

    def add(site: Path) -> None:
        arguments = [*_options("fail-on"), "--", str(site / subfolder), *map(str, files)]
        if status := archwheel(["index", "add", *arguments]):
            raise SystemExit(status)

    pages.push(Path.cwd(), files, add)
    return 0


ACTIONS = {"verify": _verify, "wheels": _wheels, "publish": _publish}


def run(name: str) -> int:
    # Names from a wheel must not be read as workflow commands.
    token = secrets.token_hex()
    print(f"::stop-commands::{token}", flush=True)
    try:
        return ACTIONS[name]()
    finally:
        print(f"::{token}::", flush=True)


def _lines(name: str) -> list[str]:
    text = os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "")
    return list(filter(None, map(str.strip, text.splitlines())))


def _options(*names: str) -> list[str]:
    return [f"--{name}={value}" for name in names for value in _lines(name)]


def _matches(name: str) -> list[str]:
    paths = []
    for pattern in _lines(name):
        found = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        if not found:
            raise InputError(f"nothing matches {pattern!r}; correct `{name}`, or build first")
        paths += sorted(found)
    if not paths:
        raise InputError(f"`{name}` is empty; name the wheels, such as dist/*.whl")
    return list(dict.fromkeys(paths))


def _own_gpus(path: str) -> list[str]:
    """With no list a report has no verdict and passes, so a wheel must name its own."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as wheel:
            member = find_manifest(wheel.namelist())
            if member and (targets := Manifest.from_json(wheel.read(member)).targets):
                return [f"--arch={sm}" for sm in targets]
    raise InputError(_NAME_THE_GPUS)
