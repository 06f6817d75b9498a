"""Wheels and the sdist, packed by the pinned tools whatever this process has installed."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from archwheel.build.process import run_tool
from archwheel.build.source import SourceTree
from archwheel.build.toolchain import pinned_tools
from archwheel.formats.manifest import LIBRARY_PATH, MANIFEST_PATH, Manifest
from archwheel.project.stacks import lock


def manylinux_tag(cpu: str) -> str:
    """The tag of release wheels. torch needs that glibc too, so no wheel claims an older one."""
    return f"manylinux_{lock()['manylinux']['glibc'].replace('.', '_')}_{cpu}"


def platform_tag(libraries: Sequence[Path], cpu: str) -> str:
    """What auditwheel finds true of the libraries together."""
    found = _ask_packer(None, "platform_tag", list(map(str, libraries)), cpu)
    if not found.startswith("manylinux"):
        return found
    return max(found, manylinux_tag(cpu), key=lambda tag: list(map(int, re.findall(r"\d+", tag))))


def pack_compiled(source: SourceTree, library: Path, manifest: Manifest, folder: Path) -> Path:
    manifest_file = folder / "manifest.json"
    manifest_file.write_text(manifest.to_json(), "utf-8")
    settings = {
        "wheel.platlib": "true",
        "wheel.tags": f"py3-none-{manifest.platform}",
        f"wheel.force-include.{library}": LIBRARY_PATH,
        f"wheel.force-include.{manifest_file}": MANIFEST_PATH,
    }
    arguments = (str(folder), manifest.version, manifest.stack.min_torch, settings)
    return folder / _ask_packer(source.root, "wheel", *arguments)


def pack_tools(source: SourceTree, folder: Path) -> Path:
    return folder / _ask_packer(source.root, "wheel", str(folder), source.version, None, {})


def pack_sdist(source: SourceTree, folder: Path) -> Path:
    return folder / _ask_packer(source.root, "sdist", str(folder))


def deliver(file: Path, out: Path) -> Path:
    """Moves a finished file into `out`, where it appears whole or not at all."""
    partial = out / f".{file.name}.{os.getpid()}.partial"
    try:
        shutil.move(file, partial)
        return partial.replace(out / file.name)
    finally:
        partial.unlink(missing_ok=True)


def _ask_packer(root: Path | None, task: str, *arguments: object) -> str:
    ours = root / "python" if root else Path(__file__).parents[2]
    paths = os.pathsep.join(map(str, [pinned_tools(), ours]))
    command = [sys.executable, "-P", "-m", "archwheel.build.packer", json.dumps([task, *arguments])]
    return run_tool(command, env={"PYTHONPATH": paths}, cwd=root).splitlines()[-1]
