"""What another project's build will be given, decided before any of its code runs."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from archwheel.arch.image import Image
from archwheel.arch.parse import ArchList, dotted
from archwheel.build.foreign.scripts import BuildScripts
from archwheel.build.foreign.torches import (
    Torch,
    TorchRequest,
    provide_torch,
    read_torch_request,
    stack_for,
)
from archwheel.build.jobs import Jobs, choose_jobs
from archwheel.build.plan import split_flags
from archwheel.build.request import Request
from archwheel.build.toolkit import Toolkit, named_toolkit
from archwheel.errors import InputError
from archwheel.project.stacks import Stack, find_stack


@dataclass(frozen=True)
class Options:
    """Those that only a project with no table takes, as typed."""

    ignore: Sequence[str] = ()
    requires: Sequence[str] = ()
    config_settings: Sequence[str] = ()
    compiler_cache: bool = True


@dataclass(frozen=True)
class ForeignPlan:
    arch: ArchList
    slice: bool
    stack: Stack
    toolkit: Toolkit | None  # None for the stack's pinned one
    cuda: tuple[int, ...]
    torch: Torch | None
    requires: tuple[str, ...]
    config_settings: Mapping[str, str | list[str]]
    nvcc_flags: tuple[str, ...]
    suffixed: tuple[Image, ...]  # that the project would have built by default
    manylinux: bool
    jobs: Jobs
    notes: tuple[str, ...]


def make_foreign_plan(request: Request, options: Options, scripts: BuildScripts) -> ForeignPlan:
    """Fetches torch, which decides the CUDA version, once all else has been checked."""
    _refuse_table_options(request)
    request.arch_list(None)
    named_stack = find_stack(request.stack) if request.stack != "default" else None
    stack = named_stack or find_stack()
    asked = None if request.torch is None else read_torch_request(request.torch)
    requires = (*map(str, scripts.requires), *scripts.undeclared, *map(_valid, options.requires))
    settings = _config_settings(options.config_settings)
    nvcc_flags, jobs = split_flags(request.nvcc_flags), choose_jobs()

    notes = []
    if scripts.undeclared:
        notes.append(f"adding {', '.join(scripts.undeclared)}, which the build uses undeclared")
    accepted, torch = scripts.torch or SpecifierSet(), None
    if asked or scripts.torch is not None:
        torch = provide_torch(asked or TorchRequest(accepted), stack)
        stack = stack_for(torch, named_stack)
        if torch.version not in accepted:
            notes.append(f"the project asks for torch{accepted}; --torch makes it {torch.version}")
    toolkit, toolkit_notes = named_toolkit(request.toolkit, stack)
    cuda = toolkit.version if toolkit else stack.cuda
    arch = request.arch_list(cuda)
    return ForeignPlan(
        arch=arch,
        slice=request.slice,
        stack=stack,
        toolkit=toolkit,
        cuda=cuda,
        torch=torch,
        requires=requires,
        config_settings=settings,
        nvcc_flags=nvcc_flags,
        suffixed=scripts.suffixed,
        manylinux=request.manylinux,
        jobs=jobs,
        notes=(*toolkit_notes, *arch.notes, *notes),
    )


def foreign_plan_text(plan: ForeignPlan, name: str) -> str:
    torch = f"torch {plan.torch.version}" if plan.torch else "no torch"
    return "\n".join(
        [
            f"Plan for {name} on {' '.join(map(str, plan.arch.targets))}",
            f"  stack  {plan.stack.name}: CUDA {dotted(plan.cuda)}, {torch}, "
            f"Python {platform.python_version()}",
            *(f"  note: {note}" for note in plan.notes),
        ]
    )


def _refuse_table_options(request: Request) -> None:
    if request.cpu != platform.machine():
        raise InputError(
            f"only a project with a [tool.archwheel] table is cross-compiled; build this one on "
            f"an {request.cpu} machine, which needs no GPU"
        )
    if request.ops or request.allow_fallback:
        raise InputError(
            "--ops and --allow-fallback need a [tool.archwheel] table; leave them out, and name "
            "the ops that may be missing on a GPU with --ignore"
        )
    if request.tools_only:
        raise InputError('the arch list `none` builds no CUDA code; name GPUs, such as "8.6;9.0"')


def _valid(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"--with {text!r} is not a requirement such as numpy>=2") from None
    if requirement.name.lower() == "torch":
        raise InputError("--with does not choose torch; write --torch VERSION")
    return str(requirement)


def _config_settings(texts: Sequence[str]) -> dict[str, str | list[str]]:
    values: dict[str, list[str]] = {}
    for key, _, value in (text.partition("=") for text in texts):
        values.setdefault(key, []).append(value)
    return {key: each[0] if len(each) == 1 else each for key, each in values.items()}
