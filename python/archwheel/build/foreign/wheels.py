"""From a copy of another project to its wheels. No wheel leaves here unverified."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from archwheel.arch.parse import ArchList
from archwheel.arch.sm import Sm
from archwheel.build.compiler_cache import compiler_cache
from archwheel.build.foreign.backend import Backend
from archwheel.build.foreign.cuda_home import provide_cuda_home
from archwheel.build.foreign.environment import (
    BuildPython,
    build_variables,
    redirect_toolkit_paths,
    switch_cuda_on,
)
from archwheel.build.foreign.label import Library, label_wheel, unpack_libraries
from archwheel.build.foreign.plan import ForeignPlan, Options, foreign_plan_text, make_foreign_plan
from archwheel.build.foreign.programs import write_programs
from archwheel.build.foreign.scripts import BuildScripts, read_scripts
from archwheel.build.foreign.workspace import Workspace
from archwheel.build.pack import deliver
from archwheel.build.process import say, step
from archwheel.build.request import Request
from archwheel.build.toolchain import pinned_tools
from archwheel.errors import GapError
from archwheel.folders import make_folder
from archwheel.slicing import slice_wheel
from archwheel.slicing.original import open_wheel
from archwheel.verify import require_verified


def build_foreign(
    workspace: Workspace, request: Request, options: Options, out: Path
) -> list[Path]:
    """Delivers all of the wheels, or none."""
    workspace.require_plain_paths()
    scripts = read_scripts(workspace.project)
    plan = make_foreign_plan(request, options, scripts)
    say(foreign_plan_text(plan, workspace.source.name))
    make_folder(out, "--out")
    path, backend = _compile(workspace, plan, scripts, options)
    built = open_wheel(path)
    libraries = unpack_libraries(built, workspace.scratch / "libraries")
    _require_own_device_code(workspace, scripts, backend, libraries)

    whole = label_wheel(built, libraries, plan, workspace.scratch / "whole")
    _verify(whole, plan.arch.targets, options)
    wheels = _slice(whole, plan.arch, workspace, options) if plan.slice else [whole]
    return [deliver(wheel, out) for wheel in wheels]


def _compile(
    workspace: Workspace, plan: ForeignPlan, scripts: BuildScripts, options: Options
) -> tuple[Path, Backend]:
    home = provide_cuda_home(plan.stack, plan.toolkit, platform.machine(), manylinux=plan.manylinux)
    python = BuildPython(workspace, plan)
    redirect_toolkit_paths(workspace, scripts, home)
    server = compiler_cache(pinned_tools() / "bin/sccache", workspace.folder / "sccache")
    with ExitStack() as held:
        cache = held.enter_context(server) if options.compiler_cache else {}
        programs = write_programs(workspace, plan, home, cache)
        variables = build_variables(workspace, plan, home, python, programs)
        variables |= switch_cuda_on(workspace, scripts.switches, home)
        backend = Backend(workspace, plan, scripts, python, variables)
        return backend.build_wheel(), backend


def _require_own_device_code(
    workspace: Workspace, scripts: BuildScripts, backend: Backend, libraries: Sequence[Library]
) -> None:
    has_device_code, cuda = any(each.fatbins for each in libraries), backend.heard("cuda")
    if has_device_code and cuda:
        return
    if cuda:
        problem = "the wheel has no CUDA code in a library, though nvcc compiled some for it"
        fix = "see that the project packages what it builds"
    elif has_device_code:
        problem = "this build's nvcc compiled nothing, so the libraries were downloaded or prebuilt"
        fix = "set its variable for building from source, or give its wheel to `archwheel slice`"
    elif next(workspace.project.rglob("*.cu"), None):
        problem = "the build came out CPU-only: the project compiled none of its CUDA sources"
        if libraries and not backend.heard("host"):
            problem += ", and may have downloaded its libraries"
        fix = "turn them on with its own variable, or with -C KEY=VALUE"
    else:
        problem = "the build came out CPU-only: the project has no .cu file"
        fix = "if they are in a git submodule, check it out"
    lines = [f"{problem}; {fix}.", *scripts.switches.hint(), f"The whole log is {workspace.log}"]
    raise GapError("\n".join(lines))


def _slice(whole: Path, arch: ArchList, workspace: Workspace, options: Options) -> list[Path]:
    with step("Slicing"):
        slices = slice_wheel(whole, arch, workspace.scratch / "slices")
    for note in dict.fromkeys(note for each in slices for note in each.notes):
        say(f"  note: {note}")
    for each in slices:
        _verify(each.path, each.manifest.targets, options)
    return [each.path for each in slices]


def _verify(wheel: Path, targets: Sequence[Sm], options: Options) -> None:
    try:
        report = require_verified(wheel, targets, ignore=options.ignore)
    except GapError as error:
        raise GapError(
            f"{error}\n\nNo wheel was written. Leave those GPUs out, or accept an op's or a "
            "library's gap with --ignore NAME; the compiler cache makes that build quick."
        ) from error
    verdicts = ", ".join(f"{verdict} on {sm}" for sm, verdict in report.verdicts.items())
    say(f"Verified {wheel.name}: {verdicts}")
    for problem in (*report.waived, *report.doubts):
        say(f"  {'ignored' if problem.waived_by else 'doubt'}: {problem.message}")
