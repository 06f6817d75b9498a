"""The one way from a plan to wheels. No wheel leaves it unverified."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.binary.trace.objects import trace_objects
from archwheel.build import pack
from archwheel.build.compile import FLAG_VARIABLES, Compiler
from archwheel.build.compiler_cache import compiler_cache
from archwheel.build.device_code import image_hashes, read_device_code
from archwheel.build.generate import Compiled
from archwheel.build.jobs import choose_jobs
from archwheel.build.plan import Plan
from archwheel.build.process import locked, make_folder, say, step
from archwheel.build.source import SourceTree
from archwheel.build.source_hash import source_hash
from archwheel.build.toolchain import pinned_triton, provide_toolchain
from archwheel.build.triton_check import check_triton
from archwheel.cache import cache_folder
from archwheel.errors import GapError, InputError
from archwheel.formats.manifest import BuiltOp, BuiltStack, BuiltVariant, Manifest
from archwheel.verify import require_verified

_SPECIAL_TO_TOOLS = re.compile(r"""[,:;$`"'\\\n]""")


@dataclass(frozen=True)
class Workspace:
    source: SourceTree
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
    """Delivers all of the plan's wheels, or none."""
    source = workspace.source
    source.require_sources(each.op for each in plan.whole.ops if each.images)
    jobs = choose_jobs()
    base = workspace.make_build_folder()
    workspace.make_out()
    if ignored := list(filter(os.environ.get, FLAG_VARIABLES)):
        say(f"  note: ignoring {', '.join(ignored)}, which would change the wheel unrecorded")

    toolchain = provide_toolchain(plan)
    # CMake cannot change compilers in a folder, or follow one that has moved.
    key = hashlib.sha256(repr((source, base, toolchain, plan.nvcc_flags)).encode()).hexdigest()
    folder = base / f"{plan.stack.name}-{plan.cpu}-{key[:8]}"
    staging = folder / "wheels"

    with ExitStack() as held:
        held.enter_context(locked(folder))
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        triton_gaps = held.enter_context(_checking_triton(plan, source))
        server = compiler_cache(toolchain.sccache, base / "sccache" / folder.name)
        environment = held.enter_context(server) if workspace.compiler_cache else {}
        compiler = Compiler(source, toolchain, folder, plan.nvcc_flags, jobs, environment)
        hashes = _source_hashes(source, plan)
        whole = compiler.compile(plan.whole)
        wheels = []
        for index, wheel in enumerate(plan.wheels):
            linked = index == 0 and wheel.ops == plan.whole.ops
            compiled = whole if linked else compiler.compile(wheel, donor=whole)
            if hashes != _source_hashes(source, plan):
                raise GapError("the sources changed while they were compiled; build again")
            targets = wheel.arch.targets
            manifest = Manifest(
                version=source.version + (f"+{wheel.local_version}" if local_versions else ""),
                platform=pack.platform_tag([compiler.library], plan.cpu),
                stack=_built_stack(plan),
                targets=targets,
                ops=_built_ops(compiled, hashes),
                triton_gaps={sm: why for sm, why in triton_gaps().items() if sm in targets},
            )
            wheels.append(pack.pack_compiled(source, compiler.library, manifest, staging))
            _verify(wheels[-1], targets)
        return [pack.deliver(wheel, workspace.out) for wheel in wheels]


@contextmanager
def _checking_triton(plan: Plan, source: SourceTree) -> Iterator[Callable[[], dict[Sm, str]]]:
    """Checks beside the compile. Yields a function that waits for the gaps."""
    version = plan.stack.triton
    triton, storage = pinned_triton(version), cache_folder() / "triton"
    needed = {each.op.name: each.fallback for each in plan.whole.ops}
    pool = ThreadPoolExecutor(max_workers=1)
    checks = [
        pool.submit(check_triton, triton, [sm], needed, storage, package=source.package)
        for sm in plan.whole.arch.targets
    ]

    @cache
    def gaps() -> dict[Sm, str]:
        with step(f"Checking each target with Triton {version}"):
            found = {sm: why for check in checks for sm, why in check.result().items()}
        for sm, why in found.items():
            say(f"  warning: Triton {version} cannot serve {sm}; no CUDA op needs it there ({why})")
        return found

    try:
        if any(needed.values()):
            gaps()  # It may fail the build, so it goes first.
        yield gaps
    finally:
        pool.shutdown(cancel_futures=True)


def _source_hashes(source: SourceTree, plan: Plan) -> dict[str, str]:
    options = [*plan.nvcc_flags, *([plan.cuda] if plan.cuda != plan.stack.cuda else [])]
    ops = (each.op for each in plan.whole.ops)
    return {op.name: source_hash(source, op, plan.stack, options) for op in ops}


def _built_stack(plan: Plan) -> BuiltStack:
    stack = plan.stack
    return BuiltStack(stack.name, stack.torch, stack.triton, dotted(plan.cuda), stack.min_torch)


def _built_ops(compiled: Compiled, hashes: Mapping[str, str]) -> dict[str, BuiltOp]:
    traced = {(each.op, each.name): each for each in trace_objects(compiled.objects.values())}
    for each in traced.values():
        if each.unrecorded:
            raise GapError(
                f"{each.op}'s variant {each.name} launches {', '.join(sorted(each.unrecorded))} "
                "with no record of its shared memory; use launch() from csrc/common/launch.cuh"
            )
    units = list(map(read_device_code, compiled.objects.values()))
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
                    image_hashes=image_hashes(
                        images, traced[each.op.name, variant.name].kernels, units
                    ),
                )
                for variant, images in each.images.items()
            ),
            fallback=each.fallback,
        )
        for each in compiled.wheel.ops
    }


def _verify(wheel: Path, targets: Sequence[Sm]) -> None:
    report = require_verified(wheel, targets)
    say(f"Verified {wheel.name}")
    for op in report.ops:
        say(f"  {op.name}: {', '.join(f'{status} on {sm}' for sm, status in op.status.items())}")
