"""The files that a wheel's plan becomes: each op's registration, and CMake's list of objects."""

from collections.abc import Sequence
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.build.plan import PlannedOp, WheelPlan
from archwheel.build.source import SourceTree
from archwheel.local_version import slice_name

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


def write_plan(wheel: WheelPlan, source: SourceTree, folder: Path) -> Path:
    """Returns the file for CMake to include."""
    sources = dict.fromkeys(source.common_sources, ()) | compiled_sources(wheel)
    # Objects are named for their contents, so that wheels built in one folder share equal ones.
    calls = {}
    # ninja starts in this order, and CUDA sources take longest.
    for name, images in sorted(sources.items(), key=lambda item: (not item[1], item[0])):
        target = ".".join(filter(None, [name.replace("/", "."), slice_name(images)]))
        calls[target] = [f"csrc/{name}", *map(_gencode, images)]
    for each in (each for each in wheel.ops if each.images):
        target = ".".join(["register", each.op.name, *(variant.name for variant in each.images)])
        _write_if_changed(folder / f"{target}.cpp", _registration(each))
        calls[target] = [f'"${{PROJECT_BINARY_DIR}}/{target}.cpp"']
    lines = [_call("archwheel_object", [target, *rest]) for target, rest in calls.items()]
    path = folder / "plan.cmake"
    _write_if_changed(path, "".join([*lines, _call("archwheel_library", list(calls))]))
    return path


def _call(function: str, arguments: Sequence[str]) -> str:
    return f"{function}({' '.join(arguments)})\n"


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


def _write_if_changed(path: Path, text: str) -> None:
    """A newer time stamp alone would make ninja work again."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")
