"""Tiny projects that have the habits of real ones, and the command that builds them."""

import os
import subprocess
import sys
import textwrap
import zipfile
from email.parser import BytesParser

from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins

KERNEL = """
__global__ void NAME_kernel(float* x) { x[threadIdx.x] *= 2; }
extern "C" void NAME(float* x) { NAME_kernel<<<1, 32>>>(x); }
"""
# Only sm_90a has this instruction.
HOPPER_KERNEL = KERNEL.replace("x[threadIdx.x]", 'asm("wgmma.fence.sync.aligned;"); x[threadIdx.x]')

# A backend that needs nothing from the package index: it runs build.sh and packs pkg/.
_SHELL_BACKEND = """
import pathlib, subprocess, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    pathlib.Path("pkg").mkdir(exist_ok=True)
    subprocess.run(["sh", "-e", "build.sh"], check=True)
    name = "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(pathlib.Path(wheel_directory, name), "w") as wheel:
        for file in pathlib.Path("pkg").iterdir():
            wheel.write(file)
        info = "tiny-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-any\\n")
    return name
"""


def kernel(name, source=KERNEL):
    return source.replace("NAME", name)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (root / name).write_bytes(data)
    return root


def shell_project(root, script, files=None):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    own = {"pyproject.toml": system, "backend.py": _SHELL_BACKEND, "build.sh": script}
    return write(root, own | (files or {}))


def build(folder, *arguments, env=None):
    """Runs in `folder`, so the wheels go to its dist/."""
    command = [sys.executable, "-m", "archwheel", "build", "--build-dir", "work", *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True
    )


def built(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def images(wheel):
    """The images of each translation unit, in each library."""
    with zipfile.ZipFile(wheel) as archive:
        libraries = [archive.read(name) for name in archive.namelist() if name.endswith(".so")]
    fatbins = (fatbin for data in libraries for fatbin in find_fatbins(Elf(data)))
    return sorted(sorted(str(entry.image) for entry in each.entries) for each in fatbins)


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        return BytesParser().parsebytes(archive.read(name))


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
