"""The manifest of a wheel that came with none, from its libraries and its metadata."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from archwheel.arch.parse import ArchList
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.formats.manifest import BuiltStack, Manifest
from archwheel.slicing.mapped import mapped_copy
from archwheel.slicing.original import Original, open_wheel, reading
from archwheel.slicing.repack import required_name
from archwheel.slicing.survey import Survey

Release = tuple[int, ...]

# As projects write it in their local versions: cu12torch2.8cxx11abiTRUE, torch211, pt28cu128.
_TORCH_LABEL = re.compile(r"(?:torch|pt)([12])\.?([0-9]{1,2})")


def describe_wheel(wheel: Path, arch: ArchList) -> Manifest:
    """The wheel's own manifest if it has one. That it runs on `arch` is for the verifier to say."""
    original = open_wheel(wheel)
    if original.manifest:
        return original.manifest
    surveys = []
    for entry in original.libraries():
        with reading(wheel, entry.name), mapped_copy(entry.pieces(), None) as data:
            surveys.append(survey := Survey.of_host(elf := Elf(data)))
            for fatbin in find_fatbins(elf):
                survey.judge(data, fatbin, arch)
    return describe(original, arch, surveys)


def describe(original: Original, arch: ArchList, surveys: Sequence[Survey]) -> Manifest:
    incomplete = {image for each in surveys for image in each.incomplete}
    return Manifest(
        name=original.name,
        version=original.version,
        platform=original.platform,
        stack=_stack(original, surveys),
        targets=arch.targets,
        images=tuple(image for image in arch.ptx if image not in incomplete),
        min_driver=_driver_floor(surveys),
        ops={},
        package="",
        namespace="",
    )


def _stack(original: Original, surveys: Sequence[Survey]) -> BuiltStack:
    cuda = _cuda_release(surveys)
    stack = BuiltStack(cuda and f"cu{cuda.replace('.', '')}", "", "", cuda, min_torch="")
    # torch's own libraries link to each other.
    is_torch = any(name.endswith("/libtorch_cpu.so") for name in original.entries)
    is_required = "torch" in map(required_name, original.requirements)
    if is_torch or not (is_required or any(each.links_torch for each in surveys)):
        return stack
    lowest, below = _torch_range(original)
    classic_abi = any(each.classic_abi for each in surveys)
    return replace(stack, min_torch=lowest, torch_below=below, classic_abi=classic_abi)


def _cuda_release(surveys: Sequence[Survey]) -> str:
    toolkits = {each.toolkit for each in surveys if each.toolkit}
    majors = _linked_majors(surveys) or {major for major, _ in toolkits}
    if len(majors) != 1:
        return ""
    (major,) = majors
    return f"{major}.{max((minor for each, minor in toolkits if each == major), default=0)}"


def _linked_majors(surveys: Sequence[Survey]) -> set[int]:
    return {each.cuda_major for each in surveys if each.cuda_major}


def _driver_floor(surveys: Sequence[Survey]) -> int | None:
    """Libraries for different CUDA lines are alternatives, so the oldest line will do."""
    oldest = min(_linked_majors(surveys), default=None)
    floors = (each.min_driver for each in surveys if each.cuda_major in (None, oldest))
    return max(floors, default=0) or None


def _torch_range(original: Original) -> tuple[str, str]:
    """The lowest torch that it admits, and the first that is too new."""
    specifiers = [each for text in original.requirements for each in _torch_specifiers(text)]
    if label := _TORCH_LABEL.search(original.version.partition("+")[2]):
        specifiers.append(Specifier(f"=={label[1]}.{label[2]}.*"))
    bounds = list(map(_bounds, specifiers))
    lowest = max((low for low, _ in bounds if low), default=(0,))
    below = min((high for _, high in bounds if high), default=())
    return ".".join(map(str, lowest)), ".".join(map(str, below))


def _torch_specifiers(text: str) -> Iterable[Specifier]:
    """A requirement with a marker may not hold on the machine, so it is left to the installer."""
    with suppress(InvalidRequirement):
        if required_name(text) == "torch" and (requirement := Requirement(text)).marker is None:
            return requirement.specifier
    return ()


def _bounds(specifier: Specifier) -> tuple[Release | None, Release | None]:
    try:
        release = Version(specifier.version.removesuffix(".*")).release
    except InvalidVersion:
        return None, None
    whole = (*release, 0, 0)[:3]
    next_one = _following(release if specifier.version.endswith("*") else whole)
    return {
        "==": (release, next_one),
        "~=": (release, _following(release[:-1] or release)),
        ">=": (release, None),
        ">": (next_one, None),
        "<=": (None, next_one),
        "<": (None, release),
    }.get(specifier.operator, (None, None))


def _following(release: Release) -> Release:
    return (*release[:-1], release[-1] + 1)
