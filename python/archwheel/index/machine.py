"""The facts that decide which wheel fits, gathered without importing torch."""

import os
import platform
import re
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.tags import sys_tags
from packaging.version import InvalidVersion, Version

from archwheel.arch.gpus import LocalGpus
from archwheel.arch.sm import Sm
from archwheel.errors import ToolchainError
from archwheel.runtime.fit import Host

_TORCH_CUDA = re.compile(r"""^cuda\b[^=\n]*=\s*['"](\d+\.\d+)""", re.MULTILINE)


@dataclass(frozen=True)
class InstalledTorch:
    version: Version
    # torch.version.cuda: None for a build without CUDA.
    cuda: str | None


@dataclass(frozen=True)
class Machine:
    sms: tuple[Sm, ...]
    cpu: str
    # None with another C library, such as musl.
    glibc: tuple[int, ...] | None
    python: str
    torch: InstalledTorch | None = None
    # The driver's branch and the newest CUDA that it knows. None without a driver.
    driver: int | None = None
    driver_cuda: tuple[int, int] | None = None
    # The Python and ABI tags that it takes, such as "cp312-abi3". Empty if they are not known.
    python_tags: frozenset[str] = field(default_factory=frozenset)

    @property
    def host(self) -> Host:
        return Host(
            torch=str(self.torch.version) if self.torch else None,
            torch_cuda=self.torch.cuda if self.torch else None,
            driver=self.driver,
            driver_cuda=self.driver_cuda,
            cpu=self.cpu,
            glibc=self.glibc or (),
            python=self.python,
            tags=self.python_tags,
        )


def this_machine(sms: tuple[Sm, ...], found: LocalGpus) -> Machine:
    return Machine(
        sms=sms,
        cpu=platform.machine(),
        glibc=_glibc(),
        python=platform.python_version(),
        torch=installed_torch(),
        driver=found.driver_major,
        driver_cuda=found.driver_cuda,
        python_tags=frozenset(f"{tag.interpreter}-{tag.abi}" for tag in sys_tags()),
    )


def installed_torch() -> InstalledTorch | None:
    """Reads torch's files as text, so it is quick, and works where `import torch` fails."""
    try:
        torch = distribution("torch")
    except PackageNotFoundError:
        return None
    try:
        version = Version(torch.version)
    except (InvalidVersion, TypeError, KeyError) as error:
        raise ToolchainError(
            f"the metadata of the installed torch is damaged ({error}); reinstall torch"
        ) from error
    # An editable torch keeps its files away from its metadata.
    spec = find_spec("torch")
    folders = [torch.locate_file("torch"), *((spec and spec.submodule_search_locations) or ())]
    for path in (Path(str(folder), "version.py") for folder in folders):
        if path.is_file():
            cuda = _TORCH_CUDA.search(path.read_text("utf-8", "replace"))
            return InstalledTorch(version, cuda[1] if cuda else None)
    return InstalledTorch(version, None)


def _glibc() -> tuple[int, ...] | None:
    try:
        name = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (ValueError, OSError):
        return None
    return tuple(map(int, re.findall(r"\d+", name)[:2])) or None
