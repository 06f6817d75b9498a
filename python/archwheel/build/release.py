"""The files of a release, and the limits that they must keep before they are published."""

import platform
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from archwheel.build import pack
from archwheel.build.plan import Plan, make_plan
from archwheel.build.request import Request
from archwheel.build.source import SourceTree
from archwheel.build.wheels import Workspace, build_wheels
from archwheel.errors import GapError, InputError
from archwheel.formats.local_version import FAT, LocalVersion
from archwheel.project.stacks import find_stack, lock, stack_table
from archwheel.verify import require_verified

MEGABYTE = 10**6
SLICE_LIMIT = 4 * MEGABYTE
FAT_LIMIT = 20 * MEGABYTE


def plan_release(request: Request, source: SourceTree) -> Plan:
    """The fat wheel, and the slices that are cut from it."""
    if not (stack := find_stack(request.stack)).published:
        published = " or ".join(name for name, each in stack_table().items() if each.published)
        raise InputError(f"stack {stack.name} is tested but not published; release {published}")
    request = replace(request, arch=[FAT], arch_option="the release list")
    fat = make_plan(request, source.ops)
    if fat.whole.local_version.custom:
        raise InputError(
            f"a release of {stack.name} needs the CUDA version of that stack; "
            "unset CUDACXX, CUDA_HOME and CUDA_PATH, or name the right one with --toolkit"
        )
    slices = make_plan(replace(request, slice=True), source.ops)
    return replace(fat, wheels=fat.wheels + slices.wheels)


def system_is_manylinux(cpu: str) -> bool:
    """Whether this machine's own compiler makes release wheels, as in a manylinux image."""
    return cpu == platform.machine() and platform.libc_ver()[1] == lock()["manylinux"]["glibc"]


def build_release(plan: Plan, workspace: Workspace) -> list[Path]:
    files = build_wheels(plan, workspace)
    with tempfile.TemporaryDirectory() as folder:
        for packer in (pack.pack_tools, pack.pack_sdist):
            files.append(pack.deliver(packer(workspace.source, Path(folder)), workspace.out))
    return files


def check_release(files: Iterable[Path], *, any_glibc: bool = False) -> None:
    """Raises GapError unless every compiled wheel among them is fit to publish."""
    faults = []
    for file in files:
        if file.suffix == ".whl" and not file.name.endswith("-any.whl"):
            faults += [f"  {file.name} {fault}" for fault in _faults(file, any_glibc)]
    if faults:
        raise GapError("\n".join(["nothing is published, because:", *faults]))


def _faults(wheel: Path, any_glibc: bool) -> Iterable[str]:
    report = require_verified(wheel)
    _, version, *_, tag = wheel.stem.split("-")
    local = LocalVersion.parse(version)
    fat = local is not None and local.slice == FAT
    size, limit = wheel.stat().st_size, FAT_LIMIT if fat else SLICE_LIMIT
    if size > limit:
        yield (
            f"is {size / MEGABYTE:.1f} MB and the limit is {limit // MEGABYTE} MB; "
            "`archwheel verify` shows where the bytes are"
        )
    if not fat:
        images = {image for library in report.libraries for image in library.image_bytes}
        if foreign := sorted(image for image in images if image.sm not in report.targets):
            yield f"holds {', '.join(map(str, foreign))}, which is for another GPU"
    expected = pack.manylinux_tag(tag.split("_", 3)[-1])
    if tag != expected and not any_glibc:
        yield f"is not {expected}; build it in a manylinux image or with the glibc sysroot"
