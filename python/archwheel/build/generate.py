"""The files that a wheel's plan becomes: each op's registration, and CMake's list of objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from archwheel.arch.image import Image
from archwheel.build.cut import cut_fatbin
from archwheel.build.plan import PlannedOp, WheelPlan
from archwheel.build.source import SourceTree
from archwheel.formats.local_version import slice_name

_REGISTRATION = """\
// Generated from the kernel table.
#include <torch/csrc/stable/library.h>

#include "{op}/op.h"

namespace archwheel::{op} {{

{declarations}

const Variant<Params> kVariants[] = {{
{rows}
}};

std::span<const Variant<Params>> variants() {{ return kVariants; }}

}}  // namespace archwheel::{op}

STABLE_TORCH_LIBRARY_FRAGMENT(archwheel, m) {{ m.def(archwheel::{op}::kSchema); }}

STABLE_TORCH_LIBRARY_IMPL(archwheel, CUDA, m) {{
  m.impl("{op}", TORCH_BOX(&archwheel::{op}::call));
}}
"""


def compiled_sources(wheel: WheelPlan) -> dict[str, tuple[Image, ...]]:
    """Each op source that is compiled, with its images. An op with no variant has none."""
    sources: dict[str, tuple[Image, ...]] = {}
    for each in (each for each in wheel.ops if each.images):
        sources |= dict.fromkeys(each.op.sources, each.all_images)
        for variant, images in each.images.items():
            sources |= dict.fromkeys(variant.sources, images)
    return {name: images if name.endswith(".cu") else () for name, images in sources.items()}


class PlanFile(NamedTuple):
    path: Path  # for CMake to include
    objects: list[str]  # by name, in the order in which they are linked
    calls: dict[str, str]  # the CMake call that makes each object


class Compiled(NamedTuple):
    """A plan with its object files. As a donor, it supplies the images of its slices."""

    wheel: WheelPlan
    file: PlanFile
    objects: Mapping[str, Path]


def write_plan(
    wheel: WheelPlan, source: SourceTree, folder: Path, donor: Compiled | None = None
) -> PlanFile:
    sources = dict.fromkeys(source.common_sources, ()) | compiled_sources(wheel)
    # The donor's objects stay in the plan, or ninja would forget what they depend on.
    calls = dict(donor.file.calls) if donor else {}
    objects = []
    # ninja starts in this order, and CUDA sources take longest.
    for name, images in sorted(sources.items(), key=lambda item: (not item[1], item[0])):
        objects.append(target := _object_name(name, images))
        if target not in calls:
            cut = _cut(name, images, donor, folder) if donor else None
            calls[target] = cut or _call("object", target, f"csrc/{name}", *map(_gencode, images))
    for each in (each for each in wheel.ops if each.images):
        target = ".".join(["register", each.op.name, *(variant.name for variant in each.images)])
        objects.append(target)
        _write_if_changed(folder / f"{target}.cpp", _registration(each).encode())
        calls[target] = _call("object", target, f'"${{PROJECT_BINARY_DIR}}/{target}.cpp"')
    path = folder / "plan.cmake"
    _write_if_changed(path, "".join([*calls.values(), _call("library", *objects)]).encode())
    return PlanFile(path, objects, calls)


def _object_name(source: str, images: Sequence[Image]) -> str:
    """Named for its contents, so that wheels built in one folder share equal objects."""
    return ".".join(filter(None, [source.replace("/", "."), slice_name(images)]))


def _cut(source: str, images: Sequence[Image], donor: Compiled, folder: Path) -> str | None:
    whole = _object_name(source, compiled_sources(donor.wheel)[source])
    fatbin = cut_fatbin(donor.objects[whole], images)
    if fatbin is None:
        return None
    name = _object_name(source, images)
    _write_if_changed(folder / f"{name}.fatbin", fatbin)
    return _call("cut_object", name, whole)


def _call(function: str, *arguments: str) -> str:
    return f"archwheel_{function}({' '.join(arguments)})\n"


def _gencode(image: Image) -> str:
    return f"arch={image._replace(ptx=True)},code={image}"


def _registration(planned: PlannedOp) -> str:
    op, names = planned.op.name, [variant.name for variant in planned.images]
    return _REGISTRATION.format(
        op=op,
        declarations="\n".join(
            f"namespace {name} {{ void run(const Params&, Context&); }}" for name in names
        ),
        rows="\n".join(
            f'    {{.op = "{op}", .name = "{name}", .run = {name}::run}},' for name in names
        ),
    )


def _write_if_changed(path: Path, content: bytes) -> None:
    """A newer time stamp alone would make ninja work again."""
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)
