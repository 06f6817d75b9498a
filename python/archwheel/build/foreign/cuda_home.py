"""The toolchain in one folder, laid out as NVIDIA's installer would, for builds that expect that.

bin/       nvcc, which hands over to $ARCHWHEEL_NVCC if that is set, and the build tools
compiler/  the real nvcc. It reports the folder above itself as the toolkit, and CMake asks it
include/ lib/ lib64/ nvvm/
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from archwheel.arch.parse import dotted
from archwheel.build.fetch import cached_folder
from archwheel.build.process import run_tool
from archwheel.build.toolchain import pinned_tools, provide_compilers
from archwheel.build.toolkit import Toolkit, library_packages, link_or_copy
from archwheel.errors import InputError
from archwheel.project.stacks import Stack

_LAYOUT_VERSION = 1
_OLDEST_GCC = 9  # for torch's headers
_HELPERS = "bin2c crt cudafe++ cuobjdump fatbinary nvdisasm nvlink nvprune ptxas"
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""


@dataclass(frozen=True)
class CudaHome:
    root: Path
    compiler: Path  # the host's, for C++

    @property
    def real_nvcc(self) -> Path:
        return self.root / "compiler/nvcc"

    @property
    def variables(self) -> dict[str, str]:
        """What torch, CMake and makefiles read to find a toolkit."""
        roots = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_BIN_PATH", "CUDAToolkit_ROOT")
        return dict.fromkeys(roots, str(self.root)) | {"CUDACXX": str(self.root / "bin/nvcc")}

    @property
    def search_paths(self) -> dict[str, list[Path]]:
        """The folders to put first in each of these variables."""
        libraries = self.root / "lib64"
        return {"PATH": [self.root / "bin"], "LIBRARY_PATH": [libraries, libraries / "stubs"]}


def provide_cuda_home(
    stack: Stack, named: Toolkit | None, cpu: str, *, manylinux: bool = False
) -> CudaHome:
    compiler, toolkit = provide_compilers(
        stack, named, cpu, manylinux=manylinux, oldest_gcc=_OLDEST_GCC
    )
    if not (toolkit.root / "nvvm").is_dir():
        raise InputError(
            f"the toolkit in {toolkit.root} has no nvvm folder; name one with NVIDIA's layout, "
            "or none, to use the pinned toolkit"
        )
    packages, tools = library_packages(stack, toolkit), pinned_tools()

    def lay_out(root: Path) -> None:
        _link_all(root / "include", [toolkit.include, *(each / "include" for each in packages)])
        runtime = toolkit.cudart.resolve().parent
        _lay_out_libraries(root / "lib", [runtime, *(each / "lib" for each in packages)])
        (root / "lib64").symlink_to("lib")
        _link_all(root / "nvvm", [toolkit.root / "nvvm"])
        if not (root / "nvvm/lib64").exists():  # Where nvlink looks for libnvvm.so, for LTO.
            (root / "nvvm/lib64").symlink_to("../lib")
        _lay_out_programs(root, toolkit, tools)
        _make_driver_stub(root, compiler)

    key = (_LAYOUT_VERSION, toolkit, packages, tools)
    return CudaHome(cached_folder(f"cuda-{dotted(toolkit.version)}-home", key, lay_out), compiler)


def write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n", "utf-8")
    path.chmod(0o755)


def _link(folder: Path, targets: Iterable[Path]) -> None:
    """Of several with one name, the first is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        if target.exists() and not (folder / target.name).exists():
            (folder / target.name).symlink_to(target)


def _link_all(folder: Path, sources: Iterable[Path]) -> None:
    _link(folder, (entry for source in sources for entry in sorted(source.glob("[!_]*"))))


def _lay_out_libraries(folder: Path, sources: list[Path]) -> None:
    # A toolkit's own stubs stay in a folder of ours, so that nothing is written into the toolkit.
    _link_all(folder / "stubs", [sources[0] / "stubs"])
    _link_all(folder, sources)
    # Wheels cannot hold the links by which the linker finds a library.
    for library in sorted(folder.glob("lib*.so.*")):
        if not (short := folder / f"{library.name.partition('.so.')[0]}.so").exists():
            short.symlink_to(library.name)


def _lay_out_programs(root: Path, toolkit: Toolkit, tools: Path) -> None:
    helpers = [toolkit.root / "bin" / name for name in _HELPERS.split()]
    _link(root / "compiler", helpers)
    link_or_copy(toolkit.nvcc.resolve(), root / "compiler/nvcc")
    (root / "compiler/nvcc.profile").write_text(_PROFILE)
    _link(root / "bin", [*helpers, tools / "bin/ninja", *tools.glob("cmake/data/bin/*")])
    real = shlex.quote(str(root / "compiler/nvcc"))
    write_script(root / "bin/nvcc", f'real={real}\nexec "${{ARCHWHEEL_NVCC:-$real}}" "$@"')


def _make_driver_stub(root: Path, compiler: Path) -> None:
    """-lcuda needs a library to link against, and PyPI has none: the driver brings the real one."""
    stub = root / "lib/stubs/libcuda.so"
    if stub.exists():
        return
    header = run_tool([compiler, "-E", "-x", "c++", root / "include/cuda.h"])
    functions = sorted(set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", header)))
    source = stub.with_suffix(".c")
    stub_library_error = 34
    source.write_text(
        "".join(f"int {name}() {{ return {stub_library_error}; }}\n" for name in functions)
    )
    options = ["-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1"]
    run_tool([compiler, *options, "-x", "c", source, "-o", stub])
    source.unlink()
