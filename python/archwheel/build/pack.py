"""Wheels and the sdist, packed by the pinned tools whatever this process has installed."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from archwheel.build.loader_copy import write_loader
from archwheel.build.process import run_tool
from archwheel.build.toolchain import pinned_tools
from archwheel.formats.manifest import library_path
from archwheel.project.model import LOADER_PACKAGE, Project
from archwheel.project.stacks import lock
from archwheel.project.table import read_toml


def manylinux_tag(cpu: str) -> str:
    """The tag of release wheels. torch needs that glibc too, so no wheel claims an older one."""
    return f"manylinux_{lock()['manylinux']['glibc'].replace('.', '_')}_{cpu}"


def platform_tag(libraries: Sequence[Path], cpu: str) -> str:
    """What auditwheel finds true of the libraries together."""
    found = _ask_packer(None, "platform_tag", list(map(str, libraries)), cpu)
    if not found.startswith("manylinux"):
        return found
    return max(found, manylinux_tag(cpu), key=lambda tag: list(map(int, re.findall(r"\d+", tag))))


def packing_settings(project: Project, scratch: Path) -> dict[str, str]:
    """For scikit-build-core, which only packs: the manifest must be read from compiled code."""
    own = read_toml(project.root / "pyproject.toml")["tool"].get("scikit-build", {})
    unpublished = [*own.get("sdist", {}).get("exclude", ()), "__pycache__/", "/build/", "/dist/"]
    settings = {
        "wheel.cmake": "false",
        "wheel.py-api": "py3",
        "wheel.reproducible": "true",
        "wheel.packages": str(
            (project.site / project.package.partition(".")[0]).relative_to(project.root)
        ),
        # Otherwise it warns that there is no CMakeLists.txt to read this from.
        "cmake.version": ">=3.25",
        "sdist.exclude": ";".join(unpublished),
    }
    if project.loader:
        write_loader(project, loader := scratch / LOADER_PACKAGE)
        settings[f"wheel.force-include.{loader}"] = (
            f"{project.package.replace('.', '/')}/{LOADER_PACKAGE}"
        )
    return settings


def pack_library(project: Project, library: Path, platform: str, folder: Path) -> Path:
    """A draft, with the project's own version and requirements, and no manifest."""
    settings = {
        "wheel.platlib": "true",
        "wheel.tags": f"py3-none-{platform}",
        f"wheel.force-include.{library}": library_path(project.package),
    }
    return _pack(project, "wheel", folder, settings)


def pack_tools(project: Project, folder: Path) -> Path:
    """A wheel with no kernels."""
    return _pack(project, "wheel", folder, {})


def pack_sdist(project: Project, folder: Path) -> Path:
    return _pack(project, "sdist", folder, {})


def deliver(file: Path, out: Path) -> Path:
    """Moves a finished file into `out`, where it appears whole or not at all."""
    partial = out / f".{file.name}.{os.getpid()}.partial"
    try:
        shutil.move(file, partial)
        return partial.replace(out / file.name)
    finally:
        partial.unlink(missing_ok=True)


def _pack(project: Project, task: str, out: Path, settings: dict[str, str]) -> Path:
    with TemporaryDirectory() as scratch:
        settings = packing_settings(project, Path(scratch)) | settings
        return out / _ask_packer(project.root, task, str(out), settings)


def _ask_packer(root: Path | None, task: str, *arguments: object) -> str:
    script = Path(__file__).with_name("packer.py")
    command = [sys.executable, "-P", str(script), json.dumps([task, *arguments])]
    return run_tool(command, env={"PYTHONPATH": str(pinned_tools())}, cwd=root).splitlines()[-1]
