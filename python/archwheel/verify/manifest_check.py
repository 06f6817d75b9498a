"""Every difference between a table project's manifest and its library, in either direction."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from archwheel.arch.image import Image
from archwheel.arch.parse import dotted
from archwheel.binary.body import is_probe
from archwheel.binary.host import HostNeeds
from archwheel.formats.manifest import BuiltVariant, Manifest
from archwheel.formats.platform_tag import parse_linux_tag
from archwheel.verify.library import Library
from archwheel.verify.names import short_name
from archwheel.verify.results import Problem

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace, TracedOp, TracedVariant

_MISMATCH = "manifest-mismatch"


def qualified(manifest: Manifest, op: str) -> str:
    return f"{manifest.namespace}::{op}"


def has_variant_records(library: Library) -> bool:
    """With them, every kernel and launch is accounted for. Ordinary code promises less."""
    return bool(library.trace and library.trace.variants)


def differences(manifest: Manifest, library: Library, wheel_name: str | None) -> Iterator[Problem]:
    yield from _targets(manifest)
    if library.needs is None:
        if any(op.variants for op in manifest.ops.values()):
            yield Problem(_MISMATCH, f"the manifest describes {library.path}, which is absent")
        return
    yield from _host(manifest, library.needs)
    if wheel_name:
        yield from _wheel_name(manifest, library.needs, wheel_name)
    if library.trace is not None and library.trace.variants:
        yield from _kernels(manifest, library)
        yield from _registrations(manifest, library.trace)
        yield from _variants(manifest, library.trace)
    else:
        yield from _ordinary_ops(manifest, library)


def _variants_of(manifest: Manifest) -> Iterator[tuple[str, BuiltVariant]]:
    for name, op in manifest.ops.items():
        yield from ((qualified(manifest, name), variant) for variant in (*op.variants, *op.cut))


def _targets(manifest: Manifest) -> Iterator[Problem]:
    if not manifest.targets or not manifest.ops:
        yield Problem(_MISMATCH, "the manifest lists no target or no op")
    for name, op in manifest.ops.items():
        declared = {*op.fallback, *op.absent}
        for sm in sorted({*manifest.targets, *declared}):
            images = [image for variant in op.variants if (image := variant.image_for(sm))]
            if any(not image.ptx for image in images) == (sm in declared):
                claim = "both a kernel and" if sm in declared else "neither a kernel nor"
                message = (
                    f"the manifest gives {qualified(manifest, name)} {claim} a fallback on {sm}"
                )
                yield Problem(_MISMATCH, message, qualified(manifest, name), sm=sm)


def _host(manifest: Manifest, needs: HostNeeds) -> Iterator[Problem]:
    if not manifest.platform.endswith(needs.cpu):
        yield Problem(_MISMATCH, f"the library is for {needs.cpu}, not {manifest.platform}")
    cudart = f"libcudart.so.{manifest.stack.cuda.partition('.')[0]}"
    if needs.cudart not in (None, cudart):
        message = (
            f"the library needs {needs.cudart}, and the manifest says CUDA {manifest.stack.cuda}"
        )
        yield Problem(_MISMATCH, message)


def _wheel_name(manifest: Manifest, needs: HostNeeds, wheel_name: str) -> Iterator[Problem]:
    try:
        _, version, _, tags = parse_wheel_filename(wheel_name)
    except InvalidWheelFilename:
        return  # No installer accepts it, so it promises nothing.
    if str(version) != manifest.version:
        yield Problem(
            _MISMATCH, f"the wheel is named {version} and its manifest {manifest.version}"
        )
    for platform in sorted({tag.platform for tag in tags}):
        promised = parse_linux_tag(platform)
        if promised is None or promised.cpu != needs.cpu:
            yield Problem("platform-tag", f"the tag is {platform}, and the library {needs.cpu}")
        elif promised.glibc and needs.glibc and promised.glibc < needs.glibc:
            glibc = dotted(needs.glibc)
            yield Problem("platform-tag", f"the tag is {platform}, and glibc {glibc} is needed")


def _kernels(manifest: Manifest, library: Library) -> Iterator[Problem]:
    listed: dict[str, set[Image]] = {}
    owners: dict[str, str] = {}
    for op, variant in _variants_of(manifest):
        for kernel in variant.kernels:
            listed.setdefault(kernel, set()).update(variant.images)
            owners[kernel] = op
        yield from _absent_images(op, variant, library)
    for kernel in library.kernels:
        found = {image for copy in library.copies(kernel) for image in copy}
        if kernel not in listed:
            message = f"kernel {short_name(kernel)} belongs to no op; launch it or remove it"
            sm = min(found).sm if found else None
            yield Problem("orphan-kernel", message, kernel=kernel, sm=sm)
            continue
        for image in sorted(found - listed[kernel]):
            message = f"{short_name(kernel)} has an {image} image that the manifest does not list"
            yield Problem(_MISMATCH, message, owners[kernel], kernel, image.sm)


def _absent_images(
    op: str, variant: BuiltVariant, library: Library, exactly: bool = True
) -> Iterator[Problem]:
    """A kernel borrowed from another variant has that one's images, which must reach as far."""
    found = {kernel: library.copies(kernel) or [{}] for kernel in variant.kernels}
    for image in variant.images:
        is_there = not exactly or any(image in copy for copies in found.values() for copy in copies)
        for kernel, copies in found.items():
            covered = all(
                any(each.ptx == image.ptx and each.runs_on(image.sm) for each in copy)
                for copy in copies
            )
            if not (is_there and covered):
                message = (
                    f"the manifest lists {image} for {op} ({variant.name}), "
                    f"and {short_name(kernel)} has no such image"
                )
                yield Problem(_MISMATCH, message, op, kernel, image.sm)


def _ordinary_ops(manifest: Manifest, library: Library) -> Iterator[Problem]:
    """Such code may hold kernels that no op launches, and ops whose kernels were left out."""
    registered: dict[str, list[TracedOp]] = {}
    for traced in library.trace.ops if library.trace else ():
        registered.setdefault(traced.name.partition(".")[0], []).append(traced)
    for name, op in manifest.ops.items():
        for variant in op.variants:
            yield from _absent_images(qualified(manifest, name), variant, library, exactly=False)
            entry = qualified(manifest, variant.entry or name)
            overloads = registered.get(entry, [])
            if library.trace and not overloads:
                yield Problem(
                    _MISMATCH, f"the manifest lists {entry}, which is not registered", entry
                )
            elif overloads and not any(each.untraced for each in overloads):
                reached = {kernel for each in overloads for kernel in each.kernels}
                others = {key for each in (*op.variants, *op.cut) for key in each.kernels}
                for kernel in sorted((variant.kernels.keys() - reached) | (reached - others)):
                    if not is_probe(kernel):
                        yield _kernel_differs(entry, entry, kernel, kernel in reached)


def _registrations(manifest: Manifest, trace: LibraryTrace) -> Iterator[Problem]:
    listed: dict[str, set[str]] = {}
    for op, variant in _variants_of(manifest):
        listed.setdefault(op, set()).update(variant.kernels)
    registered = {op.name: op for op in trace.ops}
    for name in sorted(listed.keys() - registered.keys()):
        yield Problem(_MISMATCH, f"the manifest lists {name}, which is not registered", name)
    for name, traced in registered.items():
        if name not in listed:
            yield Problem(_MISMATCH, f"{name} is registered, and not in the manifest", name)
        elif traced.untraced:
            message = f"the kernels of {name} could not be traced: {traced.untraced}"
            yield Problem(_MISMATCH, message, name)
        else:
            for kernel in sorted(traced.kernels ^ listed[name]):
                yield _kernel_differs(name, name, kernel, kernel in traced.kernels)


def _variants(manifest: Manifest, trace: LibraryTrace) -> Iterator[Problem]:
    listed = {(op, variant.name): variant for op, variant in _variants_of(manifest)}
    compiled = {
        (qualified(manifest, variant.op), variant.name): variant for variant in trace.variants
    }
    for op, name in sorted(listed.keys() ^ compiled.keys()):
        only = "manifest" if (op, name) in listed else "library"
        yield Problem(_MISMATCH, f"variant {name} of {op} is only in the {only}", op)
    for op, name in sorted(listed.keys() & compiled.keys()):
        yield from _launches(op, listed[op, name], compiled[op, name])


def _launches(op: str, listed: BuiltVariant, compiled: TracedVariant) -> Iterator[Problem]:
    subject = f"{op} ({listed.name})"
    for kernel in sorted(compiled.unrecorded):
        message = (
            f"{subject} launches {short_name(kernel)} with no record of its shared memory; "
            "use launch<Kernel, SharedBytes> from launch.cuh"
        )
        yield Problem("unrecorded-launch", message, op, kernel)
    for kernel in sorted((listed.kernels.keys() ^ compiled.kernels.keys()) - compiled.unrecorded):
        yield _kernel_differs(op, subject, kernel, kernel in compiled.kernels)
    for kernel, size in compiled.kernels.items():
        if listed.kernels.get(kernel, size) != size:
            message = (
                f"{subject} launches {short_name(kernel)} with {size:,} bytes of shared memory, "
                f"and the manifest says {listed.kernels[kernel]:,}"
            )
            yield Problem(_MISMATCH, message, op, kernel)


def _kernel_differs(op: str, subject: str, kernel: str, launched: bool) -> Problem:
    how = "launches {}, which the manifest omits" if launched else "never launches the listed {}"
    return Problem(_MISMATCH, f"{subject} {how.format(short_name(kernel))}", op, kernel)
