"""From the GPUs that a user names to the images that each variant is compiled for."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from archwheel.arch.image import Image
from archwheel.arch.parse import ArchList, dotted, without_shadowed
from archwheel.arch.slices import slice_lists
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.request import Request
from archwheel.build.toolkit import Toolkit, named_toolkit
from archwheel.errors import InputError
from archwheel.formats.local_version import FAT, LocalVersion, slice_name, torch_label
from archwheel.project.model import Project
from archwheel.project.ops import Op, Variant
from archwheel.project.stacks import Stack, find_stack, stack_table
from archwheel.runtime.fit import numbers


@dataclass(frozen=True)
class PlannedOp:
    op: Op
    images: Mapping[Variant, tuple[Image, ...]]  # only the variants that are compiled, best first
    fallback: tuple[Sm, ...]  # targets with no kernel, where its fallback serves
    absent: tuple[Sm, ...] = ()  # those where it does not exist

    @property
    def all_images(self) -> tuple[Image, ...]:
        return without_shadowed(image for each in self.images.values() for image in each)

    def variants_for(self, sm: Sm) -> list[Variant]:
        return [variant for variant in self.images if variant.serves(sm)]


@dataclass(frozen=True)
class WheelPlan:
    arch: ArchList
    ops: tuple[PlannedOp, ...]
    local_version: LocalVersion


@dataclass(frozen=True)
class Plan:
    origin: str  # where the arch list came from
    stack: Stack
    toolkit: Toolkit | None  # None for the stack's pinned one
    cuda: tuple[int, ...]
    cpu: str
    manylinux: bool
    nvcc_flags: tuple[str, ...]
    whole: WheelPlan  # for the whole list
    wheels: tuple[WheelPlan, ...]  # that one, or its slices
    notes: tuple[str, ...]


def with_local(version: str, local: LocalVersion) -> str:
    """A project's version may have a local part of its own."""
    return f"{version}{'.' if '+' in version else '+'}{local}"


def plan_project(request: Request, project: Project) -> Plan:
    if request.torch and request.stack == "default":
        stacks = map(find_stack, project.stacks or stack_table())
        fitting = (each for each in stacks if numbers(each.min_torch) <= numbers(request.torch))
        request = replace(request, stack=next((each.name for each in fitting), "default"))
    if project.stacks:
        stack = project.stacks[0] if request.stack == "default" else find_stack(request.stack).name
        if stack not in project.stacks:
            raise InputError(
                f"{project.name} builds with {' or '.join(project.stacks)}; choose that, or add "
                f"{stack} to `stacks` in its table"
            )
        request = replace(request, stack=stack)
    return make_plan(request, project.ops, classic=project.abi == "classic")


def plan_release(request: Request, source: Project) -> Plan:
    """The fat wheel, and the slices that are cut from it."""
    request = replace(request, arch=source.release_targets, arch_option="release_targets")
    fat = plan_project(request, source)
    if not (stack := fat.stack).published:
        published = " or ".join(name for name, each in stack_table().items() if each.published)
        raise InputError(f"stack {stack.name} is tested but not published; release {published}")
    if fat.whole.local_version.custom:
        raise InputError(
            f"a release of {stack.name} needs the CUDA version of that stack; "
            "unset CUDACXX, CUDA_HOME and CUDA_PATH, or name the right one with --toolkit"
        )
    slices = plan_project(replace(request, slice=True), source).wheels
    # With a single target, the whole list is its only slice.
    others = (each for each in slices if each.local_version != fat.whole.local_version)
    return replace(fat, wheels=(fat.whole, *others))


def make_plan(request: Request, table: Mapping[str, Op], *, classic: bool = False) -> Plan:
    """`classic` says that the library will load under one release of torch only."""
    stack = find_stack(request.stack)
    if request.torch:
        stack = _for_torch(stack, request.torch, classic)
    if request.cpu not in stack.cpus:
        raise InputError(
            f"stack {stack.name} has no {request.cpu} wheels, because PyPI's torch {stack.torch} "
            "has no CUDA there; use the default stack"
        )
    toolkit, toolkit_notes = named_toolkit(request.toolkit, stack)
    cuda = toolkit.version if toolkit else stack.cuda
    arch = request.arch_list(cuda)
    _, origin = request.arch_source() or ((), "")
    ops = request.chosen_ops(table)
    nvcc_flags = split_flags(request.nvcc_flags)

    def plan_wheel(arch: ArchList) -> WheelPlan:
        planned = tuple(_plan_op(op, arch) for op in ops)
        unasked = {each.op.name: () if each.op.optional else each.fallback for each in planned}
        contents = [(name, list(map(str, gaps))) for name, gaps in unasked.items()]
        standard = contents == [(name, []) for name in table] and cuda == stack.cuda
        digest = hashlib.sha256(repr((contents, cuda, nvcc_flags)).encode()).hexdigest()[:8]
        custom = None if standard and not nvcc_flags else digest
        name = FAT if arch.fat else slice_name(arch.images)
        torch = torch_label(stack.torch) if classic else ""
        return WheelPlan(arch, planned, LocalVersion(stack.name, name, custom, torch))

    whole = plan_wheel(arch)
    if not request.allow_fallback:
        _refuse_gaps(whole.ops)
    slices, slice_notes = slice_lists(arch, cuda) if request.slice else ([arch], [])
    notes = [*toolkit_notes, *arch.notes, *slice_notes, *_notes(whole, request.cpu)]
    return Plan(
        origin=origin,
        stack=stack,
        toolkit=toolkit,
        cuda=cuda,
        cpu=request.cpu,
        manylinux=request.manylinux,
        nvcc_flags=nvcc_flags,
        whole=whole,
        wheels=tuple(map(plan_wheel, slices)),
        notes=tuple(dict.fromkeys(notes)),
    )


def _for_torch(stack: Stack, torch: str, classic: bool) -> Stack:
    """A stable-ABI library serves every later torch as it is."""
    release = numbers(torch)
    if len(release) < 2 or release < numbers(stack.min_torch):
        raise InputError(
            f"--torch is {torch!r}, and stack {stack.name} serves {stack.min_torch} and later; "
            "name such a release, or another --stack"
        )
    return replace(stack, torch=dotted((*release, 0)[:3])) if classic else stack


def _plan_op(op: Op, arch: ArchList) -> PlannedOp:
    images = {variant: without_shadowed(_images(variant, arch)) for variant in op.variants}
    gaps = tuple(sm for sm in arch.targets if not op.variants_for(sm))
    is_absent = op.optional and not op.fallback
    return PlannedOp(
        op,
        images={variant: each for variant, each in images.items() if each},
        fallback=() if is_absent else gaps,
        absent=gaps if is_absent else (),
    )


def _images(variant: Variant, arch: ArchList) -> Iterator[Image]:
    for typed in arch.cubins:
        named = arch.targets if typed.suffix == "f" else [typed.sm]
        served = [sm for sm in named if typed.runs_on(sm) and variant.serves(sm)]
        # An `a` image has all that an `f` image has, so the narrower of the two suffixes does.
        if "a" in (variant.suffix, typed.suffix):
            yield from (Image(sm, "a") for sm in served)
        elif served:
            yield Image(served[0], variant.suffix or typed.suffix)
    if variant.portable:
        for typed in arch.ptx:
            yield typed if typed.sm >= variant.min_sm else Image(variant.min_sm, ptx=True)


def _refuse_gaps(ops: Sequence[PlannedOp]) -> None:
    gaps = [each for each in ops if each.fallback and not each.op.optional]
    if not gaps:
        return
    advice = (
        "add --allow-fallback to run these ops in their fallbacks"
        if all(each.op.fallback for each in gaps)
        else "give each op `optional = true` or a `fallback` in the table"
    )
    rows = [f"  {each.op.name} on {_join(each.fallback)}" for each in gaps]
    raise InputError(
        "\n".join(["there is no CUDA kernel for:", *rows, f"Leave those SMs out, or {advice}."])
    )


def _notes(wheel: WheelPlan, cpu: str) -> Iterator[str]:
    for each in wheel.ops:
        for variant, images in each.images.items():
            if promoted := [image for image in images if image not in wheel.arch.images]:
                yield f"{each.op.name}'s variant {variant.name} needs {_join(promoted)}"
        if each.fallback:
            yield f"{each.op.name} has no kernel for {_join(each.fallback)} and falls back there"
        if each.absent:
            yield f"{each.op.name} does not exist on {_join(each.absent)}, and says so when called"
    for sm in wheel.arch.targets:
        if (only_cpu := sm_table()[sm].cpu) not in (None, cpu):
            yield f"{sm} machines are {only_cpu}; their wheel needs --platform {only_cpu}"


def split_flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot read the nvcc flags {text!r}: {error}") from error


def _join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
