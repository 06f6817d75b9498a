"""Gives the wheel that a project built the version, requirements and tags that are true of it."""

import hashlib
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.version import Version

from archwheel.arch.image import Image
from archwheel.arch.parse import dotted
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.build.foreign.plan import ForeignPlan
from archwheel.build.pack import platform_tag
from archwheel.build.process import say
from archwheel.formats.local_version import FAT, LocalVersion, slice_name, torch_label
from archwheel.formats.manifest import BuiltStack
from archwheel.slicing import describe_wheel, rewrite_wheel
from archwheel.slicing.mapped import mapped_copy
from archwheel.slicing.original import Original, reading
from archwheel.slicing.repack import required_name
from archwheel.slicing.survey import Survey
from archwheel.verify.keep import is_nvidias


@dataclass(frozen=True)
class Library:
    path: Path  # an unpacked copy
    needed: tuple[str, ...]
    fatbins: tuple[frozenset[Image], ...]  # the images of each
    links_torch: bool


def unpack_libraries(wheel: Original, folder: Path) -> list[Library]:
    libraries = []
    for number, entry in enumerate(wheel.libraries()):
        path = folder / str(number) / PurePosixPath(entry.name).name
        path.parent.mkdir(parents=True)
        with reading(wheel.path, entry.name), mapped_copy(entry.pieces(), folder) as data:
            path.write_bytes(data)
            elf = Elf(data)
            links_torch = Survey.of_host(elf).links_torch
            fatbins = (frozenset(x.image for x in each.entries) for each in find_fatbins(elf))
            libraries.append(Library(path, tuple(elf.needed), tuple(fatbins), links_torch))
    return libraries


def label_wheel(
    wheel: Original, libraries: Sequence[Library], plan: ForeignPlan, out: Path
) -> Path:
    described = describe_wheel(wheel.path, plan.arch)
    stack = replace(described.stack, name=plan.stack.name, cuda=dotted(plan.cuda))
    needed = {name for each in libraries for name in each.needed}
    requires = []
    if plan.torch and any(each.links_torch for each in libraries):
        stack = _with_torch(stack, plan.torch.version, wheel.requirements)
        requires.append(f"torch{stack.torch_specifier}")
    elif external := sorted(
        name for name in needed - {each.path.name for each in libraries} if is_nvidias(None, name)
    ):
        say(f"  note: the wheel loads {', '.join(external)} from the machine that runs it")

    # A source built as sm_120a, or left out, keeps the wheel from serving GPUs beside its own.
    fatbins = [images for each in libraries for images in each.fatbins]
    images = tuple(image for image in plan.arch.images if all(image in each for each in fatbins))
    for ptx in (image for image in plan.arch.ptx if image not in images):
        say(f"  note: not all of the code has {ptx}, so later GPUs are not promised")
    version = Version(wheel.version)
    digest = hashlib.sha256(repr((plan.cuda, plan.nvcc_flags)).encode()).hexdigest()[:8]
    local = LocalVersion(
        stack=plan.stack.name,
        slice=FAT if plan.arch.fat else slice_name({*plan.arch.cubins, *images}),
        custom=digest if plan.nvcc_flags or plan.cuda != plan.stack.cuda else None,
        torch=torch_label(stack.torch) if stack.classic_abi else "",
        upstream=_without_build_labels(version.local or ""),
    )
    manifest = replace(
        described,
        version=f"{version.public}+{local}",
        platform=platform_tag([each.path for each in libraries], platform.machine()),
        stack=stack,
        images=images,
    )
    return rewrite_wheel(_with_python_tags(wheel, libraries), out, manifest, requires=requires)


def _with_torch(stack: BuiltStack, built: str, declared: Sequence[str]) -> BuiltStack:
    """A project's exact pin on the torch that it was built with stays."""
    major, minor, patch = (*Version(built).release, 0)[:3]
    low, below = f"{major}.{minor}", f"{major}.{minor + 1}" if stack.classic_abi else ""
    own = [Requirement(each).specifier for each in declared if required_name(each) == "torch"]
    if any(pin.operator == "==" and pin.version == built for each in own for pin in each):
        low, below = built, f"{major}.{minor}.{patch + 1}"
    return replace(stack, torch=built, min_torch=low, torch_below=below)


def _without_build_labels(local: str) -> str:
    """A project that names its CUDA, torch or GPUs itself would have them named twice."""
    label = re.compile(r"(cu|cuda|torch|pt|sm)\d.*")
    parts = local.split(".")
    first = next((at for at, part in enumerate(parts) if label.fullmatch(part)), len(parts))
    return ".".join(parts[:first])


def _with_python_tags(wheel: Original, libraries: Sequence[Library]) -> Path:
    """setuptools calls a wheel py3-none if its module was built by some other tool."""
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    is_module = (f".{sys.implementation.cache_tag}" in each.path.name for each in libraries)
    if not wheel.python_tags.endswith("-none") or not any(is_module):
        return wheel.path
    tags = f"{python}-{python}{sys.abiflags}"
    say(f"  note: the project tags its wheel {wheel.python_tags}, but its module needs {tags}")
    name = wheel.path.name.replace(f"-{wheel.python_tags}-", f"-{tags}-")
    return wheel.path.rename(wheel.path.with_name(name))
