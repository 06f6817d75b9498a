"""Everything that a plan is built with."""

import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from archwheel.build.fetch import from_conda_forge, from_pypi
from archwheel.build.plan import Plan
from archwheel.build.process import run_tool
from archwheel.build.toolkit import Toolkit, find_cudart, pinned_toolkit
from archwheel.errors import ToolchainError
from archwheel.project.stacks import Stack, lock

_OLDEST_GCC = 11  # for the C++20 in csrc/


@dataclass(frozen=True)
class Toolchain:
    cpu: str
    compiler: Path
    # A sysroot's libstdc++ is newer than its glibc allows, so it is linked in.
    static_libstdcxx: bool
    toolkit: Toolkit
    cudart: Path
    torch: Path
    tools: Path

    @property
    def cross(self) -> bool:
        return self.cpu != platform.machine()

    @property
    def cmake(self) -> Path:
        return self.tools / "cmake/data/bin/cmake"

    @property
    def ninja(self) -> Path:
        return self.tools / "bin/ninja"

    @property
    def sccache(self) -> Path:
        return self.tools / "bin/sccache"


def pinned_tools() -> Path:
    return from_pypi("tools", lock()["tools"]["pypi"])


def pinned_triton(version: str) -> Path:
    return from_pypi(f"triton-{version}", [f"triton=={version}"], per_python=True)


def provide_toolchain(plan: Plan) -> Toolchain:
    """Fetches what the cache lacks. What cannot be fetched is checked first."""
    stack, cpu = plan.stack, plan.cpu
    compiler, toolkit = provide_compilers(stack, plan.toolkit, cpu, manylinux=plan.manylinux)
    if cpu == platform.machine():
        cudart = toolkit.cudart
    else:
        cudart = find_cudart(from_pypi(f"cudart-{cpu}", [stack.cudart], cpu), stack.cuda[0])
    torch = from_pypi(f"torch-{stack.torch}", [f"torch=={stack.torch}"], cpu) / "torch"
    if not (torch / "lib/libtorch_cuda.so").exists():
        raise ToolchainError(
            f"the package index gave a torch {stack.torch} for {cpu} without CUDA; choose another "
            f"--stack, or delete {torch.parent} and use an index that has a CUDA build"
        )
    return Toolchain(cpu, compiler, plan.manylinux, toolkit, cudart, torch, pinned_tools())


def provide_compilers(
    stack: Stack, named: Toolkit | None, cpu: str, *, manylinux: bool, oldest_gcc: int = _OLDEST_GCC
) -> tuple[Path, Toolkit]:
    """The host's C++ compiler, and the toolkit: the named one, or else the stack's."""
    if platform.system() != "Linux":
        raise ToolchainError("CUDA wheels build on Linux only; use a Linux machine or WSL")
    compiler = _sysroot_compiler(cpu) if manylinux else _system_compiler(cpu)
    toolkit = named or pinned_toolkit(stack)
    _check_compiler(compiler, toolkit, oldest_gcc)
    return compiler, toolkit


def _system_compiler(cpu: str) -> Path:
    cross = cpu != platform.machine()
    default = f"{cpu}-linux-gnu-g++" if cross else "g++"
    # CXX may start with a launcher such as ccache, and often names this machine's own compiler.
    named = [word for word in os.environ.get("CXX", "").split() if not word.startswith("-")][-1:]
    for name in [*named, default]:
        path = shutil.which(name)
        if path is None and name != default:
            raise ToolchainError(f"CXX names {name}, which is not installed; correct or unset it")
        if path and run_tool([path, "-dumpmachine"]).startswith(cpu):
            return Path(path).absolute()
    package = f"g++-{cpu.replace('_', '-')}-linux-gnu" if cross else "g++"
    raise ToolchainError(
        f"{default} is not installed; install it (Debian and Ubuntu: apt-get install {package}), "
        "or name a compiler in CXX"
    )


def _sysroot_compiler(cpu: str) -> Path:
    settings = lock()["manylinux"]
    pins = [pin.format(cpu=cpu.removeprefix("x86_")) for pin in settings["conda"]]
    otherwise = f"build on a system with glibc {settings['glibc']}, such as a manylinux image"
    return from_conda_forge(f"manylinux-{cpu}", pins, otherwise) / f"bin/{cpu}-conda-linux-gnu-g++"


def _check_compiler(compiler: Path, toolkit: Toolkit, oldest: int) -> None:
    """Both limits would otherwise end in pages of compiler errors."""
    macros = run_tool([compiler, "-dM", "-E", "-x", "c++", os.devnull])
    gcc = re.search(r"#define __GNUC__ (\d+)", macros)
    if gcc is None or "__clang__" in macros:
        return
    header = toolkit.include / "crt/host_config.h"
    newest = re.search(r"#if __GNUC__ > (\d+)", header.read_text() if header.exists() else "")
    version = int(gcc[1])
    if version < oldest or (newest and version > int(newest[1])):
        span = f"{oldest} to {newest[1]}" if newest else f"{oldest} or later"
        raise ToolchainError(
            f"{compiler} is GCC {version}, and this build needs GCC {span}; "
            "name another in CXX, or add --manylinux to fetch one"
        )
