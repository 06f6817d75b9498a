"""Which published wheel a machine gets. One function accepts a wheel or says why not."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from archwheel.arch.image import Image
from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.formats.manifest import Manifest
from archwheel.index.catalog import Entry
from archwheel.index.machine import InstalledTorch, Machine


class Obstacle(IntEnum):
    """In the order of the checks, so a higher one means that a wheel came closer to fitting."""

    GPU = 1
    CPU = 2
    YANKED = 3
    SYSTEM = 4
    DRIVER = 5
    TORCH = 6


class Refusal(NamedTuple):
    obstacle: Obstacle
    reason: str


def choose_wheel(entries: Iterable[Entry], machine: Machine) -> Entry | None:
    fitting = [e for e in entries if e.manifest and why_not(e, machine) is None]
    return best_wheel(fitting, machine.sms)


def best_wheel(entries: Iterable[Entry], sms: Sequence[Sm]) -> Entry | None:
    """Of wheels that cover `sms`: the newest, native before PTX, the newest CUDA, the smallest.

    Slices for neighbouring GPUs differ by a few bytes either way, so among wheels with equally
    many targets the one compiled for the nearest SM comes before the size.
    """

    def merit(entry: Entry) -> tuple[object, ...]:
        manifest = entry.compiled
        images = [(sm, image) for sm in sms for image in images_on(manifest, sm).values() if image]
        return (
            entry.release,
            -sum(image.ptx for _, image in images),
            Version(manifest.stack.cuda),
            -len(manifest.targets),
            -sum(sm.number - image.sm.number for sm, image in images),
            -entry.size,
            entry.filename,
        )

    return max(entries, key=merit, default=None)


def images_on(manifest: Manifest, sm: Sm) -> dict[str, Image | None]:
    """For each op, the image that dispatch would run on `sm`."""
    return {
        name: variants[0].image_for(sm) if (variants := op.variants_for(sm)) else None
        for name, op in manifest.ops.items()
    }


def covers(manifest: Manifest, sm: Sm) -> bool:
    return bool(manifest.ops) and all(images_on(manifest, sm).values())


def why_not(entry: Entry, machine: Machine) -> Refusal | None:
    if missed := [str(sm) for sm in machine.sms if not covers(entry.compiled, sm)]:
        return Refusal(Obstacle.GPU, f"has no code for SM {', '.join(missed)}")
    if entry.cpu != machine.cpu:
        return Refusal(Obstacle.CPU, f"is for {entry.cpu}, and this CPU is {machine.cpu}")
    if entry.yanked is not None:
        return Refusal(Obstacle.YANKED, f"was yanked ({entry.yanked or 'no reason given'})")
    for obstacle, reason in (
        (Obstacle.SYSTEM, _system_gap(entry, machine)),
        (Obstacle.DRIVER, _driver_gap(entry, machine)),
        (Obstacle.TORCH, machine.torch and torch_gap(entry.compiled, machine.torch)),
    ):
        if reason:
            return Refusal(obstacle, reason)
    return None


def torch_gap(manifest: Manifest, torch: InstalledTorch) -> str | None:
    cuda = Version(manifest.stack.cuda).major
    if torch.cuda is None:
        return f"needs a torch with CUDA {cuda}, and torch {torch.version} has no CUDA"
    if Version(torch.cuda).major != cuda:
        return f"needs a torch with CUDA {cuda}, and torch {torch.version} has CUDA {torch.cuda}"
    if torch.version < Version(manifest.stack.min_torch):
        return f"needs torch {manifest.stack.min_torch} or later, not {torch.version}"
    return None


def _system_gap(entry: Entry, machine: Machine) -> str | None:
    if machine.glibc is None:
        return "needs glibc, and this system has another C library"
    if entry.glibc and machine.glibc < entry.glibc:
        return f"needs glibc {dotted(entry.glibc)}, and this system has {dotted(machine.glibc)}"
    if not SpecifierSet(entry.requires_python).contains(machine.python.rstrip("+"), True):
        return f"needs Python {entry.requires_python}, and this is {machine.python}"
    return None


def _driver_gap(entry: Entry, machine: Machine) -> str | None:
    # The CUDA version comes first: a forward-compatibility package raises it above the branch's.
    built = Version(entry.compiled.stack.cuda).release[:2]
    known = machine.driver_cuda
    if known is None or known >= built:
        return None
    have = f"driver {machine.driver} knows CUDA {dotted(known)}"
    if known[0] < built[0] or (machine.driver or 0) < (entry.min_driver or 0):
        need = f"driver {entry.min_driver}" if entry.min_driver else f"a CUDA {built[0]} driver"
        return f"needs {need} or later, and {have}"
    for sm in machine.sms:
        if any(image and image.ptx for image in images_on(entry.compiled, sm).values()):
            return f"has only CUDA {dotted(built)} PTX for SM {sm}, and {have}"
    return None
