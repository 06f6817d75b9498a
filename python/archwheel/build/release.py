"""The files of a release, and the limits that they must keep before they are published."""

import platform
import tempfile
from collections.abc import Iterable
from pathlib import Path

from archwheel.build import pack
from archwheel.build.plan import Plan, plan_release
from archwheel.build.wheels import Workspace, build_wheels
from archwheel.errors import GapError
from archwheel.formats.local_version import LocalVersion
from archwheel.project.model import Project
from archwheel.project.stacks import lock
from archwheel.verify import require_verified

__all__ = ["MEGABYTE", "build_release", "check_release", "plan_release", "system_is_manylinux"]

MEGABYTE = 10**6


def system_is_manylinux(cpu: str) -> bool:
    """Whether this machine's own compiler makes release wheels, as in a manylinux image."""
    return cpu == platform.machine() and platform.libc_ver()[1] == lock()["manylinux"]["glibc"]


def build_release(plan: Plan, workspace: Workspace) -> list[Path]:
    files = build_wheels(plan, workspace)
    with tempfile.TemporaryDirectory() as folder:
        for packer in (pack.pack_tools, pack.pack_sdist):
            files.append(pack.deliver(packer(workspace.source, Path(folder)), workspace.out))
    return files


def check_release(
    files: Iterable[Path], *, any_glibc: bool = False, project: Project | None = None
) -> None:
    """Raises GapError unless every compiled wheel among them is fit to publish.

    The limits on size are those of the project's table.
    """
    faults = []
    for file in files:
        if file.suffix == ".whl" and not file.name.endswith("-any.whl"):
            faults += [f"  {file.name} {fault}" for fault in _faults(file, any_glibc, project)]
    if faults:
        raise GapError("\n".join(["nothing is published, because:", *faults]))


def _faults(wheel: Path, any_glibc: bool, project: Project | None) -> Iterable[str]:
    report = require_verified(wheel)
    _, version, *_, tag = wheel.stem.split("-")
    local = LocalVersion.parse(version)
    named = {image.sm for image in local.images} if local else set()
    is_slice = len(named) == 1
    size = wheel.stat().st_size / MEGABYTE
    limit = project and (project.max_slice_mb if is_slice else project.max_fat_mb)
    if limit and size > limit:
        yield (
            f"is {size:.1f} MB and the limit is {limit:g} MB; "
            "`archwheel verify` shows where the bytes are"
        )
    if is_slice:
        images = {image for library in report.libraries for image in library.image_bytes}
        if foreign := sorted(
            each for each in images if not each.ptx and each.sm not in report.targets
        ):
            yield f"holds {', '.join(map(str, foreign))}, which is for another GPU"
    expected = pack.manylinux_tag(tag.split("_", 3)[-1])
    if tag != expected and not any_glibc:
        yield f"is not {expected}; build it in a manylinux image or with the glibc sysroot"
