"""Requirements to wheels, by pip or uv with the user's own index settings. Nothing is built."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from archwheel.cache import cache_folder
from archwheel.errors import InputError, ToolchainError, download_advice, is_disk_full
from archwheel.runtime.index_url import without_credentials
from archwheel.verify.names import printable
from archwheel.verify.sources import download, locks
from archwheel.verify.sources.requirements import Requirements
from archwheel.verify.sources.selection import Selection

_UV_INDEX_KEYS = (
    "index",
    "index-url",
    "default-index",
    "extra-index-url",
    "find-links",
    "no-index",
)
_PIP_RUNNER = Path(__file__).with_name("run_pip.py")
_NETWORK_FAILED = re.compile(r"Retrying \(|Failed to fetch|error sending request")


def resolve(
    name: str, requirements: Requirements, selection: Selection, scratch: Path
) -> list[Path]:
    """The wheels, in the cache or in `scratch`."""
    installer = selection.installer or _usual_installer()
    if not (_uv_command() if installer == "uv" else find_spec("pip")):
        raise ToolchainError(f"resolving {name} takes pip or uv, and {installer} is not installed")
    download.say(f"resolving {name} for {selection} with {installer}")
    options = ["--only-binary", ":all:", *["--no-deps"] * (selection.with_dependencies is False)]
    (wanted := scratch / "wanted.txt").write_text(
        "\n".join(requirements.options + requirements.wanted), "utf-8"
    )
    if requirements.constraints:
        (constraints := scratch / "constraints.txt").write_text(
            "\n".join(requirements.constraints), "utf-8"
        )
        options += ["--constraint", str(constraints)]
    if installer == "uv":
        return _with_uv(name, wanted, options, selection)
    return _with_pip(name, wanted, options, selection)


def known_logins(text: str = "") -> download.Logins:
    """The logins that the user gave pip or uv, by origin."""
    settings = [value for name, value in os.environ.items() if name.startswith(("PIP_", "UV_"))]
    files = list(_uv_settings())
    logins = download.logins_in(" ".join([*settings, json.dumps(files, default=str), text]))
    named = re.findall(r"([\w.-]+)=(https?://\S+)", " ".join(settings))
    with suppress(TypeError, AttributeError):
        named += [
            (each.get("name"), each.get("url")) for file in files for each in file.get("index", ())
        ]
    for name, url in named:
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", str(name)).upper()
        if password := os.getenv(f"{prefix}_PASSWORD"):
            logins[download.origin(str(url))] = os.getenv(f"{prefix}_USERNAME", ""), password
    return logins


def _usual_installer() -> str:
    variables = (f"UV_{key.upper().replace('-', '_')}" for key in _UV_INDEX_KEYS)
    has_settings = any(map(os.getenv, variables)) or any(
        key in table
        for file in _uv_settings()
        for table in (file, file.get("pip", ()))
        for key in _UV_INDEX_KEYS
    )
    return "uv" if _uv_command() and (has_settings or not find_spec("pip")) else "pip"


def _uv_command() -> list[str]:
    if found := shutil.which("uv"):
        return [found]
    return [sys.executable, "-m", "uv"] if find_spec("uv") else []


def _uv_settings() -> Iterator[Mapping[str, Any]]:
    user = Path(os.getenv("XDG_CONFIG_HOME") or Path.home() / ".config", "uv")
    folders = [Path.cwd(), *Path.cwd().parents]
    files = [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")]
    for file in [
        Path(os.getenv("UV_CONFIG_FILE", "")),
        *files,
        user / "uv.toml",
        Path("/etc/uv/uv.toml"),
    ]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            table = tomllib.loads(file.read_text("utf-8"))
            yield table["tool"]["uv"] if file.name == "pyproject.toml" else table


def _with_uv(name: str, wanted: Path, options: Sequence[str], selection: Selection) -> list[Path]:
    lock = wanted.with_name("pylock.toml")
    command = [
        *_uv_command(),
        "pip",
        "compile",
        "--quiet",
        "--python",
        sys.executable,
        "--no-sources",
    ]
    if not selection.is_this_machine:
        glibc = selection.platforms[0].removesuffix(f"_{selection.machine}")
        command += ["--python-platform", f"{selection.machine}-{glibc}"]
        command += ["--python-version", selection.markers["python_full_version"]]
    defaults = {
        "UV_CACHE_DIR": str(cache_folder() / "uv"),
        "UV_SYSTEM_CERTS": "1",
        "UV_NO_WRAP": "1",
    }
    if "PIP_INDEX_URL" in os.environ and "UV_INDEX_URL" not in os.environ:
        defaults["UV_DEFAULT_INDEX"] = os.environ["PIP_INDEX_URL"]
    command += ["--no-python-downloads", *options, str(wanted), "--output-file", str(lock)]
    _run(command, name, selection, defaults)
    locked, logins = (
        locks.read_lock(lock.read_text("utf-8"), lock, replace(selection, extras=())),
        known_logins(wanted.read_text("utf-8")),
    )
    if locked.sources:
        raise InputError(
            printable(f"{name} needs {locked.sources[0]}, which has no wheel; add --no-deps")
        )
    return [download.download(link, logins) for link in locked.wheels]


def _with_pip(name: str, wanted: Path, options: Sequence[str], selection: Selection) -> list[Path]:
    markers = selection.markers
    pip = [
        sys.executable,
        "-P",
        str(_PIP_RUNNER),
        markers["python_full_version"],
        selection.machine,
    ]
    # Two indexes may have different files of one name.
    settings = subprocess.run(
        [*pip, "config", "list"], capture_output=True, text=True, check=False
    ).stdout
    addresses = [line for line in wanted.read_text("utf-8").splitlines() if "://" in line]
    kept = download.downloads_folder(repr([settings, addresses]))
    log = wanted.with_name("pip.log")
    command = [
        *pip,
        "download",
        "--no-input",
        "--no-cache-dir",
        "--disable-pip-version-check",
        "--log",
        str(log),
    ]
    if not selection.is_this_machine:
        command += ["--python-version", markers["python_full_version"]]
        command += [f"--platform={each}" for each in selection.platforms]
    # pip skips what its folder has already. Only whole files reach the cache.
    with tempfile.TemporaryDirectory(dir=kept) as folder:
        for wheel in kept.glob("*.whl"):
            Path(folder, wheel.name).symlink_to(wheel)
        _run(
            [*command, *options, "--dest", folder, "--requirement", str(wanted)],
            name,
            selection,
            {},
        )
        told = log.read_text("utf-8", "replace")
        paths = re.findall(r"(?:Saved|File was already downloaded) (.*\.whl)$", told, re.MULTILINE)
        local = {
            download.Link(each).file_name for each in re.findall(r"Processing (.*?\.whl)\b", told)
        }
        last = re.findall(r"Successfully downloaded (.*)", told)
        chosen = {canonicalize_name(each) for line in last for each in line.split()}
        # Of the versions that it tried, the last stands.
        files = {
            canonicalize_name(Path(each).name.partition("-")[0]): Path(folder, Path(each).name)
            for each in paths
        }
        wheels = []
        for file in (files[key] for key in sorted(chosen)):
            # A file on this machine may be built again under the same name.
            wheels.append((wanted.parent if file.name in local else kept) / file.name)
            if not file.is_symlink():
                shutil.move(file, wheels[-1])
    return wheels


def _run(
    command: Sequence[str], name: str, selection: Selection, defaults: Mapping[str, str]
) -> None:
    """Its progress goes to our standard error."""
    result = subprocess.run(
        command,
        env={**defaults, **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=2,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        lines = [
            printable(without_credentials(line))[:500]
            for line in result.stderr.splitlines()
            if line.strip()
        ]
        heading = f"cannot resolve {name} from wheels alone, for {selection}:"
        said = "\n  ".join([heading, *lines[-8:]])
        if is_disk_full(result.stderr) or _NETWORK_FAILED.search(result.stderr):
            raise ToolchainError(f"{said}\n{download_advice(result.stderr)}")
        raise InputError(
            f"{said}\nCheck the name, the index settings, --python and --cpu; "
            "--no-deps leaves its dependencies out."
        )
