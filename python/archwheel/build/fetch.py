"""Pinned packages, unpacked once into a cache that all checkouts share."""

import hashlib
import importlib.util
import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from archwheel.build.process import locked, run_tool, say, step
from archwheel.cache import cache_folder
from archwheel.errors import ToolchainError, download_advice, is_disk_full
from archwheel.folders import make_folder

_CONDA_CLIENTS = ("micromamba", "mamba", "conda")
# pip does not widen a platform tag to the older ones.
_GLIBC_MINORS = range(17, 29)


def cached_folder(name: str, key: object, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has completed. One left half-filled is started again."""
    digest = hashlib.sha256(repr((key, platform.machine())).encode()).hexdigest()[:10]
    folder = cache_folder() / "toolchain" / f"{name}-{digest}"
    complete = folder / ".complete"
    if not complete.exists():
        make_folder(folder.parent, "ARCHWHEEL_CACHE")
        with locked(folder):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                # Filled in place: conda packages have their own path written into them.
                fill(folder)
                complete.touch()
    return folder


def from_pypi(
    name: str, pins: Sequence[str], cpu: str | None = None, *, per_python: bool = False
) -> Path:
    """A folder with exactly these packages, for this machine or for another CPU type.

    `per_python` is for packages whose extension modules will be imported.
    """
    other_cpu = None if cpu == platform.machine() else cpu

    def fill(folder: Path) -> None:
        with step(f"Fetching {' '.join(pins)}" + (f" for {other_cpu}" if other_cpu else "")):
            unpack(name, ["--no-deps", *pins], folder, other_cpu)

    python = sys.implementation.cache_tag if per_python else None
    return cached_folder(name, (sorted(pins), other_cpu, python), fill)


def unpack(name: str, arguments: Sequence[str], folder: Path, cpu: str | None = None) -> None:
    """Installs wheels into a plain folder."""
    options = ["--only-binary", ":all:", "--target", str(folder)]
    install(name, [*options, *arguments], cpu=cpu, undo=lambda: shutil.rmtree(folder, True))


def install(
    name: str,
    arguments: Sequence[str],
    *,
    python: str = sys.executable,
    cpu: str | None = None,
    env: Mapping[str, str] | None = None,
    undo: Callable[[], None] = lambda: None,
) -> None:
    """`pip install ARGUMENTS` for that Python, by uv or else by pip. `undo` follows a failure."""
    failures: list[str] = []
    for command in _installers(python, cpu):
        if failures:
            say("  uv failed; trying pip, which reads its own settings")
        try:
            run_tool([*command, *arguments], env={**uv_environment(), **(env or {})})
            return
        except ToolchainError as error:
            failures.append(str(error))
            undo()
            if is_disk_full(failures[-1]):
                break
    failures = failures or ["neither uv nor pip is installed"]
    advice = download_advice(failures[-1])
    raise ToolchainError("\n".join([f"cannot fetch {name}:", *failures, advice]))


def from_conda_forge(name: str, pins: Sequence[str], otherwise: str) -> Path:
    """An environment with these packages. `otherwise` is the way to do without."""

    def fill(folder: Path) -> None:
        client = next(filter(None, map(shutil.which, _CONDA_CLIENTS)), None)
        if client is None:
            raise ToolchainError(
                f"{' and '.join(pins)} come from conda-forge; install one of "
                f"{', '.join(_CONDA_CLIENTS)}, or {otherwise}"
            )
        channel = ["--override-channels", "--channel", "conda-forge"]
        with step(f"Fetching {' '.join(pins)} from conda-forge"):
            try:
                run_tool([client, "create", "--yes", "--prefix", folder, *channel, *pins])
            except ToolchainError as error:
                advice = f"{download_advice(str(error))} Or {otherwise}."
                raise ToolchainError(f"{error}\n{advice}") from error

    return cached_folder(name, sorted(pins), fill)


def uv_environment() -> dict[str, str]:
    """Makes uv trust the certificates, and use the mirror, that pip does."""
    defaults = {"UV_SYSTEM_CERTS": "1"}
    if "PIP_INDEX_URL" in os.environ and "UV_INDEX_URL" not in os.environ:
        defaults["UV_DEFAULT_INDEX"] = os.environ["PIP_INDEX_URL"]
    return {name: value for name, value in defaults.items() if name not in os.environ}


def _installers(python: str, cpu: str | None) -> list[list[str]]:
    """uv comes first: it shares its downloads with every environment that it fills."""
    commands = []
    uv = [sys.executable, "-m", "uv"] if importlib.util.find_spec("uv") else ["uv"]
    if shutil.which(uv[0]):
        cross = ["--python-platform", f"{cpu}-manylinux_2_{_GLIBC_MINORS[-1]}"] if cpu else []
        commands.append([*uv, "pip", "install", "--python", python, *cross])
    if importlib.util.find_spec("pip"):
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
        cross = [f"--platform={tag}_{cpu}" for tag in tags] if cpu else []
        other = [] if python == sys.executable else ["--python", python]
        commands.append([sys.executable, "-m", "pip", *other, "install", "--no-compile", *cross])
    return commands
