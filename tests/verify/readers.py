"""The readers of inputs, driven to the end on given bytes, for the fuzzer and a property test."""

import io
import tempfile
from pathlib import Path

from archwheel.arch.parse import parse_arch_list
from archwheel.binary.elf import Elf
from archwheel.binary.pe import makes_kernels, read_windows_library
from archwheel.verify.inputs import opened_inputs
from archwheel.verify.loading import check_loading, read_linkage
from archwheel.verify.sources.archive import Unpacker
from archwheel.verify.sources.distribution import read_conda_package
from archwheel.verify.sources.locks import read_lock
from archwheel.verify.sources.requirements import read_requirements
from archwheel.verify.sources.selection import Selection
from tests.verify.packages import conda_of, dll_of, docker_files, oci_files, package_files, tar_of

REQUIREMENTS = "-f .\n-e .\napp[x]>=1 ; os_name == 'posix' \\\n --hash=sha256:0 # a\nb @ file:///b-1-py3-none-any.whl\n"
UV_LOCK = """version = 1
requires-python = ">=3.9"
[[package]]
name = "a"
source = { editable = "." }
dependencies = [{ name = "b", version = "1", extra = ["x"], marker = "extra != 'y'" }]
[[package]]
name = "b"
version = "1"
resolution-markers = ["os_name == 'posix'"]
wheels = [{ url = "file:///b-1-py3-none-any.whl", hash = "sha256:0" }]
"""
PYLOCK = """lock-version = "1.0"
created-by = "a"
[[packages]]
name = "b"
marker = "os_name == 'posix'"
wheels = [{ path = "b-1-py3-none-any.whl", hashes = { sha256 = "0" } }]
"""


def as_file(read):
    def reader(data):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "input")).write_bytes(data)
            read(path)

    return reader


def open_package(path):
    with opened_inputs([path]) as inputs:
        for found in inputs:
            libraries = {
                each.path: each.source.read_bytes()
                for each in found.libraries
                if isinstance(each.source, Path)
            }
            check_loading(
                found, {name: read_linkage(Elf(data)) for name, data in libraries.items()}
            )


def read_lock_file(data):
    read_lock(data.decode(errors="replace"), Path("a.lock"), Selection((3, 12), "x86_64"))


READERS = {
    "windows": lambda data: (read_windows_library(data), makes_kernels(data)),
    "linkage": as_file(open_package),
    "layer": as_file(lambda path: Unpacker(path.parent).add(io.BytesIO(path.read_bytes()))),
    "docker": as_file(open_package),
    "oci": as_file(open_package),
    "conda": as_file(open_package),
    "conda-meta": lambda data: read_conda_package(data.decode(errors="replace"), "/site"),
    "requirements": as_file(read_requirements),
    "uv-lock": read_lock_file,
    "pylock": read_lock_file,
    "cards": lambda data: parse_arch_list(data.decode(errors="replace")),
}


def valid_inputs(library):
    package = package_files("toy", {"toy/a.py": "import toy"})
    files = {f"lib/python3.12/site-packages/{name}": content for name, content in package.items()}
    return {
        "windows": dll_of(library),
        "linkage": library.read_bytes(),
        "layer": tar_of(files | {"a/.wh.b": "", "c" * 200: (b"2", "../a")}),
        "docker": tar_of(docker_files(files)),
        "oci": tar_of(oci_files(amd64=[files])),
        "conda": conda_of(files),
        "conda-meta": b'{"name": "a", "version": "1", "depends": ["b >=1"], "files": ["a.so"]}',
        "requirements": REQUIREMENTS.encode(),
        "uv-lock": UV_LOCK.encode(),
        "pylock": PYLOCK.encode(),
        "cards": b"GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-1); 2x RTX 3080 Ti+PTX",
    }
