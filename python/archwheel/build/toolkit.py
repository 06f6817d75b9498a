"""The CUDA toolkit: the stack's pinned one, or one that the user names."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from archwheel.arch.parse import dotted
from archwheel.build.fetch import cached_folder, from_conda_forge, from_pypi
from archwheel.build.process import run_tool
from archwheel.errors import ArchwheelError, InputError
from archwheel.project.stacks import Stack

_VARIABLES = ("CUDACXX", "CUDA_HOME", "CUDA_PATH")
# By `archwheel toolchain`. It stands for the pinned toolkit, and its nvcc is a script.
_EXPORTED_BY_US = re.compile(r"/toolchain/cuda-[\d.]+-home-")


@dataclass(frozen=True)
class Toolkit:
    root: Path
    version: tuple[int, ...]

    @property
    def nvcc(self) -> Path:
        return self.root / "bin/nvcc"

    @property
    def include(self) -> Path:
        candidates = [self.root / "include", *sorted(self.root.glob("targets/*/include"))]
        return next((each for each in candidates if (each / "crt").is_dir()), candidates[0])

    @property
    def cudart(self) -> Path:
        return find_cudart(self.root, self.version[0])


def find_cudart(root: Path, major: int) -> Path:
    name = f"libcudart.so.{major}"
    for pattern in ("lib64", "lib", "targets/*/lib", "lib/*-linux-gnu", "nvidia/*/lib"):
        if found := sorted(root.glob(f"{pattern}/{name}")):
            return found[0]
    raise InputError(f"the toolkit in {root} has no {name}; name a complete one with --toolkit")


def named_toolkit(path: str | None, stack: Stack) -> tuple[Toolkit | None, list[str]]:
    """The toolkit from --toolkit or the environment, if any, and what to tell the user.

    Container images set the variables unasked, so one that does not fit is passed over.
    """
    if path is not None:
        toolkit = _inspect(path, "--toolkit", stack)
        return toolkit, [f"--toolkit names CUDA {dotted(toolkit.version)} in {toolkit.root}"]
    notes = []
    for variable in filter(os.environ.get, _VARIABLES):
        if _EXPORTED_BY_US.search(os.environ[variable]):
            continue
        try:
            toolkit = _inspect(os.environ[variable], variable, stack)
        except ArchwheelError as error:
            notes.append(f"{variable} is ignored: {error}")
            continue
        notes.append(
            f"{variable} names CUDA {dotted(toolkit.version)} in {toolkit.root}; "
            "unset it to use the pinned toolkit"
        )
        return toolkit, notes
    return None, notes


def pinned_toolkit(stack: Stack) -> Toolkit:
    name = f"cuda-{dotted(stack.cuda)}"
    if stack.conda:
        advice = f"name a CUDA {dotted(stack.cuda)} toolkit with --toolkit"
        return Toolkit(from_conda_forge(name, stack.conda, advice), stack.cuda)
    major = stack.cuda[0]

    def lay_out(root: Path) -> None:
        # Wheels cannot hold the two links without which CMake rejects the toolkit.
        components = from_pypi(f"{name}-wheels", stack.pypi) / f"nvidia/cu{major}"
        shutil.copytree(components, root, copy_function=link_or_copy)
        for link, target in (("lib64", "lib"), ("lib/libcudart.so", f"libcudart.so.{major}")):
            if not (root / link).exists():
                (root / link).symlink_to(target)

    return Toolkit(cached_folder(name, stack.pypi, lay_out), stack.cuda)


def library_packages(stack: Stack, toolkit: Toolkit) -> list[Path]:
    """Folders with the include/ and lib/ of cuBLAS and its kin, unless the toolkit has its own."""
    if (toolkit.include / "cublas_v2.h").exists():
        return []
    return sorted(
        from_pypi(f"cuda-{dotted(stack.cuda)}-libraries", stack.libraries).glob("nvidia/*")
    )


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _inspect(text: str, origin: str, stack: Stack) -> Toolkit:
    path = Path(text).expanduser()
    candidates = (path / "bin/nvcc", path / "nvcc", path, Path(shutil.which(text) or path))
    nvcc = next((each for each in candidates if each.is_file()), None)
    release = nvcc and re.search(r"release (\d+)\.(\d+)", run_tool([nvcc, "--version"]))
    if not nvcc or not release:
        raise InputError(f"{origin} is {text!r}, where there is no nvcc; name the toolkit's folder")
    toolkit = Toolkit(_root_of(nvcc), (int(release[1]), int(release[2])))
    if toolkit.version[0] != stack.cuda[0]:
        raise InputError(
            f"{toolkit.root} is CUDA {dotted(toolkit.version)}, and the torch of stack "
            f"{stack.name} needs CUDA {stack.cuda[0]}; choose another --stack or --toolkit"
        )
    find_cudart(toolkit.root, toolkit.version[0])
    return toolkit


def _root_of(nvcc: Path) -> Path:
    """The nvcc on PATH is often a script that starts the real one, which knows where it lives."""
    command = [str(nvcc.resolve()), "--dryrun", "-E", "-x", "cu", os.devnull]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    real = re.search(r"^#\$ _HERE_=(.+)", listing, re.MULTILINE)
    # Debian's real one lives apart from the toolkit's headers and libraries.
    if real and (Path(real[1]).parent / "nvvm").is_dir():
        return Path(real[1]).resolve().parent
    return nvcc.resolve().parent.parent
