"""From the GPUs that a user names to the images that each variant is compiled for."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from archwheel.arch.image import Image
from archwheel.arch.parse import (
    EXAMPLE,
    ArchList,
    arch_list_of,
    parse_arch_list,
    without_shadowed,
)
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.request import ARCH_VARIABLE, Request
from archwheel.build.toolkit import Toolkit, named_toolkit
from archwheel.errors import InputError
from archwheel.formats.local_version import FAT, LocalVersion, slice_name
from archwheel.project.stacks import Stack, find_stack
from archwheel.project.table import Op, Variant


@dataclass(frozen=True)
class PlannedOp:
    op: Op
    images: Mapping[Variant, tuple[Image, ...]]  # only the variants that are compiled, best first
    fallback: tuple[Sm, ...]  # targets with no kernel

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


def make_plan(request: Request, table: Mapping[str, Op]) -> Plan:
    stack = find_stack(request.stack)
    if request.cpu not in stack.cpus:
        raise InputError(
            f"stack {stack.name} has no {request.cpu} wheels, because PyPI's torch {stack.torch} "
            "has no CUDA there; use the default stack"
        )
    toolkit, toolkit_notes = named_toolkit(request.toolkit, stack)
    cuda = toolkit.version if toolkit else stack.cuda
    source = request.arch_source()
    if source is None:
        raise InputError(
            f"no arch list: {request.arch_option} is not given, {ARCH_VARIABLE} is empty and this "
            f"machine has no GPU; {EXAMPLE}"
        )
    arch = parse_arch_list(source[0], origin=source[1], toolkit=cuda)
    ops = request.chosen_ops(table)
    nvcc_flags = split_flags(request.nvcc_flags)

    def plan_wheel(arch: ArchList) -> WheelPlan:
        planned = tuple(_plan_op(op, arch) for op in ops)
        contents = [(each.op.name, list(map(str, each.fallback))) for each in planned]
        standard = contents == [(name, []) for name in table] and cuda == stack.cuda
        digest = hashlib.sha256(repr((contents, cuda, nvcc_flags)).encode()).hexdigest()[:8]
        custom = None if standard and not nvcc_flags else digest
        name = FAT if arch.fat else slice_name(arch.images)
        return WheelPlan(arch, planned, LocalVersion(stack.name, name, custom))

    whole = plan_wheel(arch)
    if not request.allow_fallback:
        _refuse_gaps(whole.ops)
    slices, slice_notes = slice_lists(arch, cuda) if request.slice else ([arch], [])
    notes = [*toolkit_notes, *arch.notes, *slice_notes, *_notes(whole, request.cpu)]
    return Plan(
        origin=source[1],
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


def _plan_op(op: Op, arch: ArchList) -> PlannedOp:
    images = {variant: without_shadowed(_images(variant, arch)) for variant in op.variants}
    return PlannedOp(
        op,
        images={variant: each for variant, each in images.items() if each},
        fallback=tuple(sm for sm in arch.targets if not op.variants_for(sm)),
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


def slice_lists(arch: ArchList, cuda: tuple[int, ...]) -> tuple[list[ArchList], list[str]]:
    """One list per SM that was typed. PTX goes with the cubin of its own SM."""
    cubin_sms = {image.sm for image in arch.cubins}
    kept = arch.cubins if arch.fat else [image for image in arch.images if image.sm in cubin_sms]
    groups = groupby(sorted(kept), key=lambda image: image.sm)
    notes = [f"no slice carries {image}" for image in arch.images if image not in kept]
    return [arch_list_of(images, cuda) for _, images in groups], notes


def _refuse_gaps(ops: Sequence[PlannedOp]) -> None:
    gaps = [f"  {each.op.name} on {_join(each.fallback)}" for each in ops if each.fallback]
    if gaps:
        advice = (
            "Leave those SMs out, or add --allow-fallback to run these ops in Triton or PyTorch."
        )
        raise InputError("\n".join(["there is no CUDA kernel for:", *gaps, advice]))


def _notes(wheel: WheelPlan, cpu: str) -> Iterator[str]:
    for each in wheel.ops:
        for variant, images in each.images.items():
            if promoted := [image for image in images if image not in wheel.arch.images]:
                yield f"{each.op.name}'s variant {variant.name} needs {_join(promoted)}"
        if each.fallback:
            yield f"{each.op.name} has no kernel for {_join(each.fallback)} and falls back there"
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
