"""Which images one nvcc command builds, given the project's flags and the user's list."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from archwheel.arch.image import Image, choose_image
from archwheel.arch.parse import ArchList, without_shadowed
from archwheel.arch.sm import Sm, sm_table

_PAIR = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture")
_CODE = ("-code", "--gpu-code")
_IMAGE = re.compile(r"\b(sm|compute|lto)_(\d{2,3})([af]?)\b")


@dataclass(frozen=True)
class ArchFlags:
    """What a command says about GPUs."""

    images: frozenset[Image]  # empty if it leaves the choice to nvcc, as `native` does
    words: tuple[str, ...]  # the same as it is written, such as sm_80 or native
    lto: bool


@dataclass(frozen=True)
class Choice:
    """How one source may serve one GPU, or carry one PTX that was asked for."""

    name: str
    preferred: Image
    others: tuple[Image, ...]  # to try if the assembler refuses the preferred one
    # The project's flags reach this GPU, so if nothing compiles for it the source is at fault.
    required: bool


def take_option(arguments: Iterable[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """The values of an option, written as `-x=v` or `-x v`, and the other arguments."""
    values, rest = [], []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in names:
            values.append(value if equals else next(words, ""))
        elif word.partition(" ")[0] in names:  # "-gencode arch=..." as one word of a Python list
            values.append(word.partition(" ")[2])
        else:
            rest.append(word)
    return values, rest


def take_arch_flags(arguments: Sequence[str]) -> tuple[ArchFlags, list[str]]:
    pairs, rest = take_option(arguments, _PAIR)
    archs, rest = take_option(rest, _ARCH)
    codes, rest = take_option(rest, _CODE)
    values = [*(pair.partition("code=")[2] for pair in pairs), *(codes or archs)]
    words = tuple(dict.fromkeys(re.findall(r"[\w-]+", " ".join(values))))
    found = _IMAGE.findall(" ".join(words))
    images = {
        Image(Sm.from_number(int(sm)), suffix, kind == "compute") for kind, sm, suffix in found
    }
    if archs and not codes:  # -arch=sm_80 builds its PTX too.
        images |= {image._replace(ptx=True) for image in images if str(image) in archs}
    return ArchFlags(frozenset(images), words, any(kind == "lto" for kind, *_ in found)), rest


def gencode_flags(images: Iterable[Image], *, lto: bool = False) -> list[str]:
    flags = []
    for image in without_shadowed(images):
        code = str(image).replace("sm_", "lto_") if lto else image
        flags.append(f"-gencode=arch={image._replace(ptx=True)},code={code}")
    return flags


def features_tested(source_text: str) -> list[Image]:
    """The `a` images for which a source has code of its own, and compiles without them too."""
    numbers = re.findall(r"__CUDA_ARCH_FEAT_SM(\d+)_ALL\b", source_text)
    return [Image(Sm.from_number(int(number)), "a") for number in numbers]


def choices(
    asked: ArchList, given: Collection[Image], hints: Collection[Image] = ()
) -> list[Choice]:
    """One for each target and each PTX of the list. The required ones come first.

    `hints` are suffixed images that the source seems to want, though its flags do not name them.
    """
    found = [_choice(sm, asked, given, hints) for sm in asked.targets]
    found += [Choice(str(ptx), ptx, (), required=False) for ptx in asked.ptx]
    return sorted(found, key=lambda choice: not choice.required)


def _choice(sm: Sm, asked: ArchList, given: Collection[Image], hints: Collection[Image]) -> Choice:
    typed = choose_image(asked.cubins, sm) or Image(sm)
    specific = [Image(sm, "a")] if sm_table()[sm].specific else []
    wanted = _with_projects_suffix(sm, given) or choose_image(hints, sm)
    preferred = typed if typed.suffix == "a" else wanted or typed
    others = tuple(dict.fromkeys(each for each in [typed, *specific] if each != preferred))
    required = not given or choose_image(given, sm) is not None
    return Choice(str(sm), preferred, others, required)


def _with_projects_suffix(sm: Sm, given: Collection[Image]) -> Image | None:
    """A source may compile without its suffix and lose its fast path, so the suffix is kept."""
    suffixed = [image._replace(ptx=False) for image in given if image.suffix]
    if own := choose_image(suffixed, sm):
        return own
    if sm_table()[sm].family and not any(not each.ptx and each.runs_on(sm) for each in given):
        for sibling in sorted(suffixed):
            if sibling.sm.major == sm.major:
                return Image(sm, sibling.suffix)
    return None
