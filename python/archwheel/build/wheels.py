"""The one way from a plan to wheels. No wheel leaves it unverified."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.build import pack
from archwheel.build.built_ops import built_ops
from archwheel.build.compile import FLAG_VARIABLES, Compiler
from archwheel.build.compiler_cache import compiler_cache
from archwheel.build.dependencies import provide_dependencies
from archwheel.build.generate import cmake_folder
from archwheel.build.jobs import choose_jobs
from archwheel.build.miscompiles import refuse_miscompiled
from archwheel.build.plan import Plan, WheelPlan, with_local
from archwheel.build.process import locked, say, step
from archwheel.build.requirements import built_stack, torch_requirement
from archwheel.build.resident_warps import count_resident_warps, describe
from archwheel.build.source_hash import source_hash
from archwheel.build.toolchain import provide_toolchain
from archwheel.build.triton_check import checking_triton
from archwheel.cache import cache_folder
from archwheel.errors import GapError, InputError
from archwheel.folders import make_folder
from archwheel.formats.manifest import Manifest
from archwheel.project.inspection import check_files
from archwheel.project.model import Project
from archwheel.slicing import rewrite_wheel, slice_wheel
from archwheel.verify import require_verified
from archwheel.verify.own import own_notes

_SPECIAL_TO_TOOLS = re.compile(r"""[,:;$`"'\\\n]""")


@dataclass(frozen=True)
class Workspace:
    source: Project
    out: Path
    build_folder: Path | None = None  # build/ in the source tree, unless named
    compiler_cache: bool = True

    def make_out(self) -> None:
        make_folder(self.out, "--out")

    def make_build_folder(self) -> Path:
        folder = (self.build_folder or self.source.root / "build").resolve()
        for path, fix in (
            (self.source.root, "move the sources"),
            (folder, "change --build-dir"),
            (cache_folder(), "set ARCHWHEEL_CACHE"),
        ):
            if special := _SPECIAL_TO_TOOLS.search(str(path)):
                raise InputError(f"nvcc and CMake cannot use the {special[0]!r} in {path}; {fix}")
        make_folder(folder, "--build-dir")
        return folder


def build_wheels(plan: Plan, workspace: Workspace, *, local_versions: bool = True) -> list[Path]:
    """Compiles the whole list once and cuts the slices from it. Delivers all of them, or none."""
    project = workspace.source
    _check_project(project, plan)
    requirement = torch_requirement(project, plan)
    jobs = choose_jobs()
    base = workspace.make_build_folder()
    workspace.make_out()
    if ignored := list(filter(os.environ.get, FLAG_VARIABLES)):
        say(f"  note: ignoring {', '.join(ignored)}, which would change the wheel unrecorded")

    toolchain = provide_toolchain(plan)
    dependencies = provide_dependencies(project, plan.stack, toolchain)
    # CMake cannot change compilers in a folder, or follow one that has moved.
    fixed = (project.root, cmake_folder(project), base, toolchain, plan.nvcc_flags)
    key = hashlib.sha256(repr(fixed).encode()).hexdigest()
    folder = base / f"{plan.stack.name}-{plan.cpu}-{key[:8]}"
    staging = folder / "wheels"

    with ExitStack() as held:
        held.enter_context(locked(folder))
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        triton_gaps = held.enter_context(checking_triton(plan, project))
        server = compiler_cache(toolchain.sccache, base / "sccache" / folder.name)
        environment = held.enter_context(server) if workspace.compiler_cache else {}
        compiler = Compiler(
            project, toolchain, dependencies, folder, plan.nvcc_flags, jobs, environment
        )
        hashes = _source_hashes(project, plan)
        objects = compiler.compile(plan.whole)
        refuse_miscompiled(compiler.library)
        if hashes != _source_hashes(project, plan):
            raise GapError("the sources changed while they were compiled; build again")

        ops = built_ops(project, plan.whole, compiler.library, objects, hashes)
        platform = pack.platform_tag([compiler.library], plan.cpu)
        draft = pack.pack_library(project, compiler.library, platform, staging / "draft")
        version = draft.name.split("-")[1]
        manifest = Manifest(
            name=project.name,
            version=with_local(version, plan.whole.local_version) if local_versions else version,
            package=project.package,
            namespace=project.namespace,
            platform=platform,
            stack=built_stack(project, plan),
            targets=plan.whole.arch.targets,
            ops=ops,
            triton_gaps=triton_gaps(),
            min_driver=plan.stack.min_driver,
        )
        whole = rewrite_wheel(draft, staging, manifest, requires=[requirement])
        wheels = []
        for wheel in plan.wheels:
            is_whole = wheel.local_version == plan.whole.local_version
            wheels.append(whole if is_whole else _cut(whole, wheel, version))
            _verify(wheels[-1], wheel.arch.targets)
        for line in describe(count_resident_warps(compiler.library, manifest)):
            say(f"  {line}")
        for note in own_notes(manifest):
            say(f"  note: {note}")
        return [pack.deliver(wheel, workspace.out) for wheel in wheels]


def _check_project(project: Project, plan: Plan) -> None:
    check_files(project, (each.op for each in plan.whole.ops if each.images))
    for each in plan.whole.ops:
        if each.fallback and not each.op.fallback:
            raise InputError(
                f"{each.op.name} has no kernel for {each.fallback[0]} and no fallback to allow; "
                "give it a `fallback` in the table, or `optional = true` if it may be absent"
            )


def _source_hashes(project: Project, plan: Plan) -> dict[str, str]:
    options = [*plan.nvcc_flags, *([plan.cuda] if plan.cuda != plan.stack.cuda else [])]
    ops = (each.op for each in plan.whole.ops)
    return {op.name: source_hash(project, op, plan.stack, options) for op in ops}


def _cut(whole: Path, wheel: WheelPlan, version: str) -> Path:
    """The plan names it, since a slice may be standard where the whole list needs a fallback."""
    with step(f"Cutting {wheel.local_version}"):
        (cut,) = slice_wheel(whole, wheel.arch, whole.parent / "cut", together=True)
    manifest = replace(cut.manifest, version=with_local(version, wheel.local_version))
    return rewrite_wheel(cut.path, whole.parent, manifest)


def _verify(wheel: Path, targets: Sequence[Sm]) -> None:
    report = require_verified(wheel, targets)
    say(f"Verified {wheel.name}")
    for op in report.ops:
        say(f"  {op.name}: {', '.join(f'{status} on {sm}' for sm, status in op.status.items())}")
