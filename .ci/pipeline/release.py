"""What a release of archwheel consists of."""

import json
import os
import tempfile
from pathlib import Path

from archwheel.build import pack
from archwheel.build.plan import plan_release
from archwheel.build.release import check_release
from archwheel.build.request import Request
from archwheel.errors import GapError, InputError
from archwheel.project.reader import read_project
from archwheel.project.stacks import stack_table

ROOT = Path(__file__).resolve().parents[2]
RUNNERS = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}


def matrix() -> list[dict[str, str]]:
    return [
        {"stack": stack.name, "cpu": cpu, "runner": RUNNERS[cpu]}
        for stack in stack_table().values()
        if stack.published
        for cpu in stack.cpus
    ]


def wheel_names(stack: str, cpu: str) -> list[str]:
    """Those of one job, the fat wheel first."""
    project = read_project(ROOT)
    plan = plan_release(Request(stack=stack, platform=cpu), project)
    tag = f"py3-none-{pack.manylinux_tag(cpu)}"
    return [f"archwheel-{project.version}+{each.local_version}-{tag}.whl" for each in plan.wheels]


def print_matrix(tag: str | None) -> None:
    version = read_project(ROOT).version
    if tag and tag != f"v{version}":
        raise InputError(
            f"the tag is {tag!r} but the sources say {version}; "
            f"tag v{version}, or change __version__ and tag that commit"
        )
    fat = wheel_names("default", "x86_64")[0].removesuffix("x86_64.whl")
    lines = f"matrix={json.dumps(matrix())}\ngpu-wheel-prefix={fat}\n"
    print(lines, end="")
    if output := os.environ.get("GITHUB_OUTPUT"):
        with Path(output).open("a") as file:
            file.write(lines)


def collect(folder: Path) -> None:
    """Checks that the folder holds a whole release, and adds the files that need no compiler."""
    expected = {name for job in matrix() for name in wheel_names(job["stack"], job["cpu"])}
    present = {path.name for path in folder.glob("*.whl") if not path.name.endswith("-any.whl")}
    faults = [f"  {name} is missing" for name in sorted(expected - present)]
    faults += [f"  {name} is no part of this release" for name in sorted(present - expected)]
    if faults:
        raise GapError("\n".join([f"{folder} is not a whole release:", *faults]))
    project = read_project(ROOT)
    check_release((folder / name for name in sorted(expected)), project=project)
    with tempfile.TemporaryDirectory() as staging:
        for packer in (pack.pack_tools, pack.pack_sdist):
            print(pack.deliver(packer(project, Path(staging)), folder))
