"""From one wheel to its slices: all of them, each proven, or none."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archwheel.arch.image import Image, choose_image
from archwheel.arch.parse import ArchList
from archwheel.arch.slices import slice_lists
from archwheel.binary.wheel import WheelEntry
from archwheel.errors import GapError, InputError
from archwheel.formats.local_version import FAT, slice_name, sliced_version
from archwheel.formats.manifest import Manifest, library_path
from archwheel.slicing import archive, table
from archwheel.slicing.cut import LibraryCutter
from archwheel.slicing.describe import describe
from archwheel.slicing.mapped import mapped_copy, pieces_of
from archwheel.slicing.original import Original, open_wheel, reading
from archwheel.slicing.repack import Repacker, repacking
from archwheel.slicing.survey import Survey
from archwheel.verify.keep import wanted_images
from archwheel.verify.names import printable
from archwheel.verify.scan import Progress

_OTHER_SYSTEM = re.compile(r"win|macosx")
_LOOSE_SUFFIXES = (".cubin", ".fatbin", ".ptx")


@dataclass(frozen=True)
class Slice:
    path: Path
    manifest: Manifest
    notes: tuple[str, ...]


@dataclass
class _Draft:
    arch: ArchList
    # For a table project, where it decides what is kept.
    table_manifest: Manifest | None
    libraries: dict[str, archive.Packed] = field(default_factory=dict)
    surveys: list[Survey] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def slice_wheel(
    wheel: Path,
    arch: ArchList,
    out: Path,
    *,
    together: bool = False,
    keep_version: bool = False,
    progress: Progress | None = None,
) -> list[Slice]:
    """One wheel for each SM of `arch`, or with `together` one for them all."""
    original = open_wheel(wheel)
    lists, notes = ([arch], []) if together else slice_lists(arch)
    _check_request(original, lists, keep_version)
    own = original.manifest if original.manifest and original.manifest.package else None
    drafts = [_Draft(each, own and table.cut_manifest(own, each)) for each in lists]
    libraries = original.libraries()
    # Each library is judged and then compressed, once for each slice.
    total, done = 2 * len(drafts) * sum(entry.size for entry in libraries), 0.0

    with repacking(original, out) as repacker:
        for entry in libraries:

            def advance(share: float, entry: WheelEntry = entry) -> None:
                nonlocal done
                done += share * entry.size
                if progress:
                    progress(min(done / total, 1.0), entry.name)

            _cut_library(entry, drafts, repacker, advance)
        for draft in drafts:
            _require_code(original, draft)
        slices = []
        for draft in drafts:
            manifest = _manifest(original, draft, keep_version)
            path = repacker.write(manifest, draft.libraries)
            told = [*notes, *draft.notes, *_notes(repacker, draft, manifest)]
            slices.append(Slice(path, manifest, tuple(map(printable, told))))
    return slices


def _check_request(original: Original, lists: Sequence[ArchList], keep_version: bool) -> None:
    name = printable(original.path.name)
    if _OTHER_SYSTEM.match(original.platform):
        raise InputError(f"{name} is for {original.platform}, and only Linux wheels can be sliced")
    if keep_version and len(lists) > 1:
        raise InputError(
            "with --keep-version, the slices would all have one name; add --together, or slice "
            "for one GPU at a time, each with an --out folder of its own"
        )
    if (manifest := original.manifest) is None:
        return
    for sm in (sm for each in lists for sm in each.targets):
        if sm not in manifest.targets and not choose_image(manifest.images, sm):
            raise GapError(
                f"{name} was made for {_join(manifest.targets)} and not for {sm}; "
                f"slice a wheel that has {sm}, or build one"
            )


def _cut_library(
    entry: WheelEntry,
    drafts: Sequence[_Draft],
    repacker: Repacker,
    advance: Callable[[float], None],
) -> None:
    original = repacker.original
    advance(0)
    with reading(original.path, entry.name), mapped_copy(entry.pieces(), repacker.out) as data:
        cutter = LibraryCutter(data, entry.name, original.name, repacker.out)
        for draft in drafts:
            manifest = draft.table_manifest
            is_listed = manifest and entry.name == library_path(manifest.package)
            with cutter.cut(draft.arch, manifest if is_listed else None, advance) as cut:
                draft.surveys.append(cut.survey)
                draft.notes += (f"{entry.name}: {note}" for note in cut.notes)
                if cut.data is None:
                    advance(1 if cut.survey.images else 2)
                    continue
                pieces = _counted(pieces_of(cut.data, range(len(cut.data))), len(cut.data), advance)
                draft.libraries[entry.name] = archive.compressed(
                    pieces, repacker.spool, executable=archive.is_program(entry)
                )


def _counted(
    pieces: Iterator[bytes], total: int, advance: Callable[[float], None]
) -> Iterator[bytes]:
    for piece in pieces:
        yield piece
        advance(len(piece) / total)


def _require_code(original: Original, draft: _Draft) -> None:
    """A version that names a GPU must not be given to a wheel with nothing for it."""
    if draft.table_manifest:
        return
    name = printable(original.path.name)
    images = sorted({image for each in draft.surveys for image in each.images})
    if not images:
        raise InputError(
            f"{name} has no library with CUDA code, so there is nothing to slice; it may be a CPU "
            "build, or compile at run time. Use it as it is"
        )
    for sm in draft.arch.targets:
        has_kernels = any(each.kernel_count for each in draft.surveys)
        if has_kernels and not any(each.served[sm] for each in draft.surveys):
            raise GapError(
                f"{name} has no code for {sm} (it has {_join(images)}), and slicing only takes "
                f"away; build it for {sm} with `archwheel build`"
            )


def _manifest(original: Original, draft: _Draft, keep_version: bool) -> Manifest:
    found = describe(original, draft.arch, draft.surveys)
    manifest = draft.table_manifest or found
    if original.manifest and not draft.table_manifest:
        # A build knows more than its binaries tell: its torch, and the cubins that all of it has.
        built = [image for image in original.manifest.images if not image.ptx]
        cubins = sorted(wanted_images(built, draft.arch.targets))
        manifest = replace(found, stack=original.manifest.stack, images=(*cubins, *found.images))
    name = FAT if draft.arch.fat else slice_name([*draft.arch.cubins, *_ptx_kept(draft, found)])
    version = original.version if keep_version else sliced_version(original.version, name)
    return replace(
        manifest, version=version, platform=original.platform, min_driver=found.min_driver
    )


def _ptx_kept(draft: _Draft, manifest: Manifest) -> Sequence[Image]:
    """Of the PTX that was asked for, what the slice can promise to later GPUs."""
    if draft.table_manifest is None:
        return manifest.images
    has_ptx = any(image.ptx for image in table.images_of(draft.table_manifest))
    return draft.arch.ptx if has_ptx else ()


def _notes(repacker: Repacker, draft: _Draft, manifest: Manifest) -> Iterator[str]:
    original = repacker.original
    for image in sorted(set(draft.arch.ptx) - set(_ptx_kept(draft, manifest))):
        yield f"not all of its code has {image} or older PTX, so later GPUs are not promised"
    kernels = sum(each.kernel_count for each in draft.surveys)
    for sm in () if draft.table_manifest else draft.arch.targets:
        if unserved := kernels - sum(each.served[sm] for each in draft.surveys):
            yield (
                f"{unserved:,} of {kernels:,} kernels have no code for {sm}, as in the original; "
                "`archwheel verify` says whether that matters"
            )
    if loose := sum(name.endswith(_LOOSE_SUFFIXES) for name in original.entries):
        yield f"cubin, fatbin and PTX files stay, since its code opens them by name ({loose:,})"
    recorded = original.recorded_hashes()
    for name, packed in repacker.unchanged.items():
        listed = recorded.get(name, "")
        if listed.startswith("sha256=") and listed.rstrip("=") != packed.record_hash:
            yield f"{name} was changed after the original was built: its RECORD has another hash"


def _join(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))
