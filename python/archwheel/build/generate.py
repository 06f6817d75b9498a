"""The files that a wheel's plan becomes: CMake's list of objects, and the variants' header."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from archwheel.arch.image import Image
from archwheel.arch.parse import without_shadowed
from archwheel.build.kit import kit_folder
from archwheel.build.plan import WheelPlan
from archwheel.formats.local_version import slice_name
from archwheel.project.model import Project

LEFT_OUT_SOURCE = "left_out.cpp"


class Unit(NamedTuple):
    """How one source is compiled. A C++ source has no images."""

    images: tuple[Image, ...]
    flags: tuple[str, ...] = ()


class Dependencies(NamedTuple):
    """What the table's `headers` and `libraries` came to."""

    include_dirs: Sequence[Path]
    libraries: Sequence[Path | str]


def cmake_folder(project: Project) -> Path:
    return kit_folder() if project.cmake is None else project.root / project.cmake


def compiled_sources(project: Project, wheel: WheelPlan) -> dict[str, Unit]:
    """A source that several ops list gets the images of them all."""
    units: dict[str, Unit] = {}

    def add(sources: Iterable[str], images: Sequence[Image], flags: tuple[str, ...] = ()) -> None:
        for name in sources:
            known = units.get(name, Unit(()))
            merged = without_shadowed([*known.images, *images]) if name.endswith(".cu") else ()
            units[name] = Unit(merged, known.flags + (() if flags == known.flags else flags))

    add(project.sources, wheel.arch.images)
    for each in (each for each in wheel.ops if each.images):
        add(each.op.sources, each.all_images)
        for variant, images in each.images.items():
            add(variant.sources or project.sources, images, variant.nvcc_flags)
    return units


def write_plan(project: Project, wheel: WheelPlan, needs: Dependencies, folder: Path) -> list[str]:
    """Writes plan.cmake and what it names. Returns the sources in the order of their objects."""
    own_headers = [folder / "include", kit_folder() / "csrc/include"]
    settings: dict[str, Sequence[object]] = {
        "CMAKE_CXX_STANDARD": [project.cxx_standard],
        "CMAKE_CUDA_STANDARD": [project.cxx_standard],
        "ARCHWHEEL_ROOT": [project.root],
        "ARCHWHEEL_ABI": [project.abi.upper()],
        "ARCHWHEEL_INCLUDE_DIRS": [*project.include_path, *own_headers],
        "ARCHWHEEL_SYSTEM_INCLUDE_DIRS": needs.include_dirs,
        "ARCHWHEEL_DEFINITIONS": _options([f"-D{each}" for each in project.definitions]),
        "ARCHWHEEL_LINK_FLAGS": _options(project.link_flags),
        "ARCHWHEEL_LIBRARIES": needs.libraries,
    }
    calls = [_call("set", name, *values) for name, values in settings.items()]
    units = compiled_sources(project, wheel)
    # ninja starts in this order, and CUDA sources take longest.
    sources = sorted(units, key=lambda name: (not units[name].images, name))
    objects = [_object_name(name, units[name].images) for name in sources]
    for name, target in zip(sources, objects, strict=True):
        images, flags = units[name]
        flags = (
            (*map(_gencode, images), *project.nvcc_flags, *flags) if images else project.cxx_flags
        )
        calls.append(_call("archwheel_object", target, project.source_dir / name, *_options(flags)))
    calls.append(_call("archwheel_library", folder / LEFT_OUT_SOURCE, *objects))
    write_if_changed(folder / "include/archwheel/variants.h", _variants_header(project, wheel))
    write_if_changed(folder / "plan.cmake", "".join(calls))
    return sources


def write_if_changed(path: Path, text: str) -> None:
    """A newer time stamp alone would make ninja work again."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


def _variants_header(project: Project, wheel: WheelPlan) -> str:
    compiled = {each.op.name: each.images for each in wheel.ops}
    lines = ["// Generated: each op's variants in this wheel, best first.", "#pragma once"]
    for op in project.ops:
        uses = "".join(f" X({op}, {variant.name})" for variant in compiled.get(op, ()))
        lines.append(f"#define ARCHWHEEL_VARIANTS_{op}(X){uses}")
    return "\n".join([*lines, ""])


def _object_name(source: str, images: Sequence[Image]) -> str:
    """Named for its contents, so that wheels built in one folder share equal objects."""
    digest = hashlib.sha256(source.encode()).hexdigest()[:6]
    stem = re.sub(r"[^A-Za-z0-9]", "_", Path(source).name)
    return ".".join(filter(None, [stem, digest, slice_name(images)]))


def _options(flags: Sequence[str]) -> list[str]:
    """As one group: CMake would drop the second of two -Xcompiler."""
    return [f"SHELL:{shlex.join(flags)}"] if flags else []


def _call(function: str, *arguments: object) -> str:
    quoted = ('"{}"'.format(re.sub(r'([\\"$])', r"\\\1", str(each))) for each in arguments)
    return f"{function}({' '.join(quoted)})\n"


def _gencode(image: Image) -> str:
    return f"-gencode=arch={image._replace(ptx=True)},code={image}"
