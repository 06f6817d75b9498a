"""Finding a requirement in the package index, and downloading an sdist. No project code runs."""

import hashlib
import os
import shutil
import sys
import tempfile
import tomllib
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from archwheel.build.fetch import from_pypi, uv_environment
from archwheel.build.process import run_tool
from archwheel.errors import InputError, ToolchainError
from archwheel.project.stacks import lock

_TIMEOUT_SECONDS = 60
_PIP_SETTINGS = {"PIP_EXTRA_INDEX_URL": "--extra-index-url", "PIP_FIND_LINKS": "--find-links"}


def newest_version(requirement: str) -> str:
    """That has a wheel for this Python."""
    return str(_resolve(requirement, "--only-binary", "wheel for this Python")["version"])


def download_sdist(requirement: str, folder: Path) -> Path:
    sdist = _resolve(requirement, "--no-binary", "sdist")["sdist"]
    address = sdist.get("url") or Path(sdist["path"]).absolute().as_uri()
    return download(address, folder, sdist.get("hashes", {}).get("sha256"))


def download(address: str, folder: Path, sha256: str | None = None) -> Path:
    parts = urlsplit(address)
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    file = folder / (Path(unquote(parts.path)).name.lstrip(".") or "sdist")
    try:
        with (
            urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as reply,
            file.open("wb") as out,
        ):
            shutil.copyfileobj(reply, out)
    except (OSError, ValueError, HTTPException) as error:
        raise ToolchainError(
            f"cannot download {shown}: {error}; try again, or download it and name the file"
        ) from error
    with file.open("rb") as content:
        if sha256 and hashlib.file_digest(content, "sha256").hexdigest() != sha256:
            raise ToolchainError(f"{shown} does not have the SHA-256 that is listed; try again")
    return file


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
                    f"cannot look {requirement} up:\n{said}\n"
                    "Check the connection and the package index settings."
                ) from error
            raise InputError(
                f"the package index has no {kind} of {requirement}; check the name and the "
                f"version:\n{said}"
            ) from error
    packages = tomllib.loads(text).get("packages")
    if not packages:
        raise InputError(f"the marker in {requirement} excludes this machine; leave it out")
    return dict(packages[0])
