"""One library, cut for one slice and proven. What cannot be cut safely stays, with a note."""

import mmap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from archwheel.arch.parse import ArchList
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import Entry, Fatbin, find_fatbins
from archwheel.errors import GapError
from archwheel.formats.manifest import Manifest
from archwheel.slicing import proof, table
from archwheel.slicing.library import movable_fatbins, rewritten
from archwheel.slicing.mapped import mapped_copy
from archwheel.slicing.survey import Survey
from archwheel.verify.keep import is_nvidias, kept_entries
from archwheel.verify.kernels import FatbinFindings, Question, judge_fatbin
from archwheel.verify.names import printable

_NVIDIAS = "it is NVIDIA's, whose licence forbids modifying it, so it is left untouched"
_EMBEDDED = "fatbins that its own code loads as data stay whole"
_UNREADABLE = "fatbins with an image that cannot be read stay whole"
_OPAQUE = "images that are neither cubins nor PTX (LTO-IR) stay"
_WITNESS = "fatbins keep a further image, without which `verify` would misjudge a kernel"
_NOT_SMALLER = "its layout keeps zeros in place of images, which shrinks only the download"
# What rounding to whole pages may leave: 64 KiB in each of two sections.
_MOST_PADDING = 128 << 10


@dataclass
class Cut:
    survey: Survey
    # None if the library stays as it is.
    data: mmap.mmap | None = None
    notes: list[str] = field(default_factory=list)


class LibraryCutter:
    def __init__(self, data: mmap.mmap, path: str, distribution: str, scratch: Path) -> None:
        self._data, self._path, self._scratch = data, path, scratch
        self._elf = elf = Elf(data)
        self._fatbins = find_fatbins(elf)
        self._is_nvidias = any(is_nvidias(distribution, name or "") for name in (path, elf.soname))
        self._movable = {} if self._is_nvidias else movable_fatbins(elf, self._fatbins)

    @contextmanager
    def cut(
        self, arch: ArchList, manifest: Manifest | None, advance: Callable[[float], None]
    ) -> Iterator[Cut]:
        """`manifest` is the slice's, if this is a table project's library. `advance` gets to 1."""
        result = Cut(Survey.of_host(self._elf))
        question = result.survey.question(arch)
        kept: dict[Fatbin, Sequence[Entry]] = {}
        stays: Counter[str] = Counter()
        total = sum(fatbin.size for fatbin in self._fatbins)
        for fatbin in self._fatbins:
            findings = result.survey.judge(self._data, fatbin, arch)
            if fatbin not in self._movable:
                stays[_EMBEDDED] += 1
            elif findings.unreadable:
                stays[_UNREADABLE] += 1
            else:
                wanted = _wanted(fatbin, arch, manifest)
                kept[fatbin] = self._with_witness(fatbin, wanted, findings, question, manifest)
                stays[_WITNESS] += kept[fatbin] != wanted
                stays[_OPAQUE] += sum(entry.opaque for entry in wanted)
            advance(fatbin.size / total)
        result.notes = [f"{what} ({count:,})" for what, count in (+stays).items()]
        if self._is_nvidias and self._fatbins:
            result.notes = [_NVIDIAS]
        with ExitStack() as stack:
            if any(entries != fatbin.entries for fatbin, entries in kept.items()):
                pieces = rewritten(self._data, self._fatbins, kept)
                result.data = stack.enter_context(mapped_copy(pieces, self._scratch))
                self._prove(result.data, arch, may_empty=manifest is not None)
                if self._left_zeros(kept, result.data):
                    result.notes.append(_NOT_SMALLER)
            yield result

    def _with_witness(
        self,
        fatbin: Fatbin,
        wanted: tuple[Entry, ...],
        findings: FatbinFindings,
        question: Question,
        manifest: Manifest | None,
    ) -> tuple[Entry, ...]:
        """The fewest images with which the verifier says of every kernel what it said before.

        The verifier knows some dead kernels only by their code for another GPU. An op's status
        follows from its kernels' and from the host code, which stays the same.
        """
        dropped = sorted(set(fatbin.entries) - set(wanted), key=lambda e: (len(e.extent), e))
        for witness in [None, *dropped] if dropped else []:
            entries = tuple(each for each in fatbin.entries if each in wanted or each == witness)
            left = judge_fatbin(self._data, fatbin._replace(entries=entries), question)
            if _outcome(left, manifest) == _outcome(findings, manifest):
                return entries
        return fatbin.entries

    def _left_zeros(self, kept: Mapping[Fatbin, Sequence[Entry]], result: mmap.mmap) -> bool:
        """Whether the file lost less than half of what its fatbins did."""
        before = sum(fatbin.size for fatbin in kept)
        after = sum(len(entry.extent) for entries in kept.values() for entry in entries)
        return before - after > 2 * (len(self._data) - len(result)) + _MOST_PADDING

    def _prove(self, result: mmap.mmap, arch: ArchList, *, may_empty: bool) -> None:
        for difference in proof.differences(self._data, result, arch.targets, may_empty=may_empty):
            raise GapError(
                printable(
                    f"the slice of {self._path} is not equal to the original: {difference}. "
                    "Nothing was written; use the whole wheel, and report this as a bug"
                )
            )


def _wanted(fatbin: Fatbin, arch: ArchList, manifest: Manifest | None) -> tuple[Entry, ...]:
    if manifest is None:
        return kept_entries(fatbin, arch.targets, arch.ptx)
    # Dispatch never launches a variant that the manifest does not list, so its fatbin may be empty.
    images = table.images_of(manifest)
    return tuple(entry for entry in fatbin.entries if entry.opaque or entry.image in images)


def _outcome(findings: FatbinFindings, manifest: Manifest | None) -> object:
    statuses = {name: [each.status for each in row] for name, row in findings.kernels.items()}
    if manifest is None:
        return statuses, {sm: set(kernels) for sm, kernels in findings.suspects.items()}
    return {name: statuses.get(name) for name in table.kernels_of(manifest)}
