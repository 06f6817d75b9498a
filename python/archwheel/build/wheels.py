"""The one way from a plan to wheels. No wheel leaves it unverified."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.binary.trace.objects import trace_objects
from archwheel.build import pack
from archwheel.build.compile import FLAG_VARIABLES, Compiled, Compiler
from archwheel.build.compiler_cache import compiler_cache
from archwheel.build.fetch import cache_folder
from archwheel.build.jobs import choose_jobs
from archwheel.build.plan import Plan, WheelPlan
from archwheel.build.process import locked, say, step
from archwheel.build.source import SourceTree
from archwheel.build.toolchain import pinned_triton, provide_toolchain
from archwheel.build.triton_check import check_triton
from archwheel.errors import GapError, InputError
from archwheel.manifest import BuiltOp, BuiltStack, BuiltVariant, Manifest
from archwheel.verify import require_verified


@dataclass(frozen=True)
class Workspace:
    source: SourceTree
    out: Path
    build_folder: Path | None = None  # build/ in the source tree, unless named
    compiler_cache: bool = True

    def make_out(self) -> None:
        try:
            self.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot use {self.out} as the output folder ({error.strerror}); change --out"
            ) from error


def build_wheels(plan: Plan, workspace: Workspace, *, local_versions: bool = True) -> list[Path]:
    """Delivers all of the plan's wheels, or none."""
    source = workspace.source
    source.require_sources(each.op for each in plan.whole.ops if each.images)
    jobs = choose_jobs()
    workspace.make_out()
    if ignored := list(filter(os.environ.get, FLAG_VARIABLES)):
        say(f"  note: {', '.join(ignored)} would change the wheel and is ignored; see --nvcc-flags")

    toolchain = provide_toolchain(plan)
    triton_gaps = _check_triton(plan)
    # CMake cannot change compilers in a folder, or follow one that has moved.
    base = (workspace.build_folder or source.root / "build").resolve()
    key = hashlib.sha256(repr((source, base, toolchain, plan.nvcc_flags)).encode()).hexdigest()
    folder = base / f"{plan.stack.name}-{plan.cpu}-{key[:8]}"
    staging = folder / "wheels"
    cache = compiler_cache(toolchain.sccache, folder / "sccache")

    with locked(folder):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        wheels = []
        with cache if workspace.compiler_cache else nullcontext({}) as environment:
            compiler = Compiler(source, toolchain, folder, plan.nvcc_flags, jobs, environment)
            for wheel in plan.wheels:
                hashes = _source_hashes(source, wheel)
                compiled = compiler.compile(wheel)
                if hashes != _source_hashes(source, wheel):
                    raise GapError("the sources changed while they were compiled; build again")
                version = source.version + (f"+{wheel.local_version}" if local_versions else "")
                manifest = Manifest(
                    version=version,
                    platform=pack.platform_tag(source, compiled.library, plan.cpu),
                    stack=_built_stack(plan),
                    targets=wheel.arch.targets,
                    ops=_built_ops(wheel, compiled, hashes),
                    triton_gaps={
                        sm: triton_gaps[sm] for sm in wheel.arch.targets if sm in triton_gaps
                    },
                )
                wheels.append(pack.pack_compiled(source, compiled.library, manifest, staging))
                _verify(wheels[-1], wheel.arch.targets)
        return [pack.deliver(wheel, workspace.out) for wheel in wheels]


def _check_triton(plan: Plan) -> Mapping[Sm, str]:
    version = plan.stack.triton
    triton = pinned_triton(version)
    needed = {each.op.name: each.fallback for each in plan.whole.ops}
    with step(f"Checking the fallback with Triton {version}"):
        gaps = check_triton(triton, plan.whole.arch.targets, needed, cache_folder() / "triton")
    for sm, reason in gaps.items():
        say(
            f"  warning: Triton {version} cannot serve {sm} ({reason}); the CUDA ops do not need it"
        )
    return gaps


def _source_hashes(source: SourceTree, wheel: WheelPlan) -> dict[str, str]:
    return {each.op.name: source.source_hash(each.op) for each in wheel.ops}


def _built_stack(plan: Plan) -> BuiltStack:
    stack = plan.stack
    return BuiltStack(stack.name, stack.torch, stack.triton, dotted(plan.cuda), stack.min_torch)


def _built_ops(
    wheel: WheelPlan, compiled: Compiled, hashes: Mapping[str, str]
) -> dict[str, BuiltOp]:
    traced = {(each.op, each.name): each for each in trace_objects(compiled.objects)}
    for each in traced.values():
        if each.unrecorded:
            raise GapError(
                f"{each.op}'s variant {each.name} launches {', '.join(sorted(each.unrecorded))} "
                "with no record of its shared memory; use launch() from csrc/common/launch.cuh"
            )
    return {
        each.op.name: BuiltOp(
            variants=tuple(
                BuiltVariant(
                    name=variant.name,
                    min_sm=variant.min_sm,
                    max_sm=variant.max_sm,
                    images=images,
                    kernels=traced[each.op.name, variant.name].kernels,
                    source_hash=hashes[each.op.name],
                )
                for variant, images in each.images.items()
            ),
            fallback=each.fallback,
        )
        for each in wheel.ops
    }


def _verify(wheel: Path, targets: Sequence[Sm]) -> None:
    report = require_verified(wheel, targets)
    say(f"Verified {wheel.name}")
    for op in report.ops:
        say(f"  {op.name}: {', '.join(f'{status} on {sm}' for sm, status in op.status.items())}")
