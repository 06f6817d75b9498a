"""Fetches the headers and finds the libraries that a table names."""

import re
from pathlib import Path

from archwheel.build.fetch import from_pypi
from archwheel.build.generate import Dependencies
from archwheel.build.toolchain import Toolchain
from archwheel.build.toolkit import library_packages
from archwheel.errors import InputError
from archwheel.project.model import HeaderPackage, Project
from archwheel.project.stacks import Stack


def provide_dependencies(project: Project, stack: Stack, toolchain: Toolchain) -> Dependencies:
    include_dirs = [folder for package in project.headers for folder in _headers(package)]
    library_dirs = [toolchain.cudart.parent]
    pins = [pin for pin in stack.libraries if any(_brings(pin, each) for each in project.libraries)]
    # at::Tensor's CUDA headers include those of cuBLAS, cuSPARSE and cuSOLVER.
    if pins or project.abi == "classic":
        packages = library_packages(stack, toolchain.toolkit)
        include_dirs += filter(Path.is_dir, (each / "include" for each in packages))
        if pins and toolchain.cross:
            packages = sorted(from_pypi("cuda-libraries", pins, toolchain.cpu).glob("nvidia/*"))
        library_dirs += (each / "lib" for each in packages)
    if project.abi == "classic":
        _check_cuda_line(stack, toolchain.torch)
        include_dirs.append(toolchain.torch / "include/torch/csrc/api/include")
    return Dependencies(include_dirs, [_library(name, library_dirs) for name in project.libraries])


def _check_cuda_line(stack: Stack, torch: Path) -> None:
    """--torch may name a release that the package index has for another CUDA."""
    line = re.search(r"^cuda\b.*= '(\d+)", (torch / "version.py").read_text("utf-8"), re.MULTILINE)
    if line and int(line[1]) != stack.cuda[0]:
        raise InputError(
            f"the package index has torch {stack.torch} for CUDA {line[1]}, and stack {stack.name} "
            f"is CUDA {stack.cuda[0]}; choose another --stack or --torch"
        )


def _brings(pin: str, library: str) -> bool:
    return library.lower().removesuffix("lt") in re.split(r"[-=]", pin)[1:]


def _library(name: str, folders: list[Path]) -> Path | str:
    """NVIDIA's wheels have libcublas.so.13 and no libcublas.so, so -lcublas would not find it."""
    patterns = (f"lib{name}.so*", f"stubs/lib{name}.so")
    found = (path for folder in folders for each in patterns for path in sorted(folder.glob(each)))
    return next(found, f"-l{name}")


def _headers(package: HeaderPackage) -> list[Path]:
    root = from_pypi("headers", [package.requirement])
    for name in package.include_dirs:
        if not (root / name).is_dir():
            there = sorted(str(each.relative_to(root)) for each in root.rglob("include"))
            raise InputError(
                f"{package.requirement} has no folder {name}; correct include_dirs under headers"
                + (f". It has {', '.join(there[:8])}" if there else "")
            )
    return [root / name for name in package.include_dirs]
