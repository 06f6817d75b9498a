"""Finding a requirement in the package index. No project code runs."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from archwheel.build.fetch import from_pypi, uv_environment
from archwheel.build.process import run_tool
from archwheel.errors import InputError, ToolchainError, download_advice
from archwheel.project.stacks import lock
from archwheel.verify.sources.download import Link

_PIP_SETTINGS = {"PIP_EXTRA_INDEX_URL": "--extra-index-url", "PIP_FIND_LINKS": "--find-links"}


def newest_version(requirement: str) -> str:
    """That has a wheel for this Python."""
    return str(_resolve(requirement, "--only-binary", "wheel for this Python")["version"])


def find_sdist(requirement: str) -> Link:
    sdist = _resolve(requirement, "--no-binary", "sdist")["sdist"]
    address = sdist.get("url") or Path(sdist["path"]).absolute().as_uri()
    return Link(address, sdist.get("hashes", {}).get("sha256"))


def _resolve(requirement: str, only: str, kind: str) -> dict[str, Any]:
    """pip would run the sdist's setup.py to learn its name. uv reads the index alone."""
    uv = from_pypi("resolver", [lock()["tools"]["resolver"]]) / "bin/uv"
    options = ["--no-deps", only, ":all:", "--format", "pylock.toml", "--python", sys.executable]
    for variable, option in _PIP_SETTINGS.items():
        options += (f"{option}={each}" for each in os.environ.get(variable, "").split())
    with tempfile.NamedTemporaryFile("w", suffix=".in", encoding="utf-8") as file:
        print(requirement, file=file, flush=True)
        try:
            text = run_tool(
                [uv, "pip", "compile", "--quiet", *options, file.name], env=uv_environment()
            )
        except ToolchainError as error:
            said = str(error).partition("\n")[2]
            if "No solution found" not in said:
                raise ToolchainError(
                    f"cannot look {requirement} up:\n{said}\n{download_advice(said)}"
                ) from error
            raise InputError(
                f"the package index has no {kind} of {requirement}; check the name and the "
                f"version:\n{said}"
            ) from error
    packages = tomllib.loads(text).get("packages")
    if not packages:
        raise InputError(f"the marker in {requirement} excludes this machine; leave it out")
    return dict(packages[0])
