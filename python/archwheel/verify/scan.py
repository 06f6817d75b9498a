"""Reads every library of the inputs: unpack once, then judge its fatbins and trace its ops."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from archwheel.arch.sm import Sm
from archwheel.binary import limits, pe
from archwheel.binary.buffer import Buffer, FormatError, MappedFile
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import Fatbin, fatbins_of_file, find_fatbins
from archwheel.binary.host import HostNeeds, host_needs, makes_kernels, unbound_imports
from archwheel.verify.following import worth_following
from archwheel.verify.inputs import Input, Member, reading
from archwheel.verify.judge import shared_limit
from archwheel.verify.keep import is_nvidias, saved_bytes
from archwheel.verify.kernels import FatbinFindings, Question, judge_fatbin
from archwheel.verify.library import Library
from archwheel.verify.loading import Linkage, read_linkage
from archwheel.verify.workers import Workers

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace

# Called with the fraction done and the file in hand.
Progress = Callable[[float, str], None]

T = TypeVar("T")

_BATCH_BYTES = 48 * limits.MIB
# Below this, starting processes costs more than they save.
_WORTH_SHARING_BYTES = 16 * limits.MIB


@dataclass(frozen=True)
class _Opened:
    file: Path
    needs: HostNeeds
    unbound_imports: list[str]
    fatbins: list[Fatbin]
    linkage: Linkage | None = None
    makes_kernels: bool = False
    spare_bytes: dict[Sm, int] = field(default_factory=dict)


def scan(
    questions: Sequence[tuple[Input, Question]], *, ops: bool, jobs: int, progress: Progress | None
) -> list[list[Library]]:
    """The libraries of each input, in order."""
    members = [each for found, _ in questions for each in found.libraries + found.loose_images]
    total = sum(member.size for member in members)
    with (
        tempfile.TemporaryDirectory(prefix="archwheel-") as scratch,
        Workers(jobs if total >= _WORTH_SHARING_BYTES else 1) as workers,
    ):
        scanner = _Scanner(workers, Path(scratch), ops, total, progress)
        scanned = [scanner.plan(found, question) for found, question in questions]
        scanner.run()
        for (found, question), libraries in zip(questions, scanned, strict=True):
            for loose in libraries[len(found.libraries) :]:
                loose.add_up(question.driver)
            scanner.follow(found, question, libraries)
    return scanned


class _Scanner:
    def __init__(
        self, workers: Workers, scratch: Path, ops: bool, total: int, progress: Progress | None
    ) -> None:
        self._workers, self._ops, self._progress = workers, ops, progress
        self._scratch_files = (scratch / str(number) for number in count())
        self._starts: list[tuple[int, Callable[[], None]]] = []
        self._total, self._done = max(total, 1), 0.0

    def plan(self, found: Input, question: Question) -> list[Library]:
        libraries = [Library(member.path) for member in found.libraries]
        for library, member in zip(libraries, found.libraries, strict=True):
            asked = question._replace(every_image=member.path in found.manifests)
            start = partial(self._start_library, found.name, member, library, asked, False)
            self._starts.append((member.size, start))
        for name, images in found.loose_libraries.items():
            libraries.append(loose := Library(name))
            for batch in _batches(images, lambda member: member.size):
                start = partial(self._start_loose, found.name, batch, loose, question)
                self._starts.append((0, start))
        return libraries

    def run(self) -> None:
        # Largest first, so that no worker is left with it at the end. Each waits for a free
        # worker, so that few are on disk at once.
        for _, start in sorted(self._starts, key=lambda each: -each[0]):
            self._workers.wait_for_room()
            start()
        self._workers.wait_for_all()

    def follow(self, found: Input, question: Question, libraries: list[Library]) -> None:
        """Traces the libraries that ops call, and adds those of them that are dependencies."""
        while members := worth_following(found, libraries):
            by_path = {library.path: library for library in libraries}
            for member in members:
                if (library := by_path.get(member.path)) is None:
                    libraries.append(library := Library(member.path, is_dependency=True))
                self._workers.wait_for_room()
                self._start_library(found.name, member, library, question, True)
            self._workers.wait_for_all()

    def _advance(self, share: float, path: str) -> None:
        self._done += share
        if self._progress:
            self._progress(min(self._done / self._total, 1.0), path)

    def _start_library(
        self, origin: str, member: Member, library: Library, question: Question, is_called: bool
    ) -> None:
        """Its host code is traced last, when it is known which of its kernels are dead."""
        scratch = next(self._scratch_files)
        third = 0 if is_called else member.size / 3
        batches_left = 0

        def finished(trace: LibraryTrace | None) -> None:
            library.trace = trace
            scratch.unlink(missing_ok=True)
            self._advance(third, member.path)

        def trace(file: Path) -> None:
            if self._ops and library.linkage and not is_nvidias(None, member.path):
                devices = _devices(library, question.targets)
                self._workers.submit(
                    partial(_trace, origin, member, file, devices, is_called), finished
                )
            else:
                finished(None)

        def judged(file: Path, share: float, findings: list[FatbinFindings]) -> None:
            nonlocal batches_left
            library.findings += findings
            self._advance(share, member.path)
            if (batches_left := batches_left - 1) == 0:
                library.add_up(question.driver)
                trace(file)

        def opened(result: _Opened) -> None:
            nonlocal batches_left
            self._advance(third, member.path)
            library.needs, library.unbound_imports = result.needs, result.unbound_imports
            library.linkage, library.makes_kernels = result.linkage, result.makes_kernels
            library.spare_bytes = result.spare_bytes
            library.count_bytes(result.fatbins)
            asked = question._replace(on_arm=result.needs.cpu == "aarch64")
            batches = list(_batches(result.fatbins, lambda fatbin: fatbin.unpacked_size))
            batches_left = len(batches) or 1
            then = partial(judged, result.file, third / batches_left)
            for batch in batches:
                self._workers.submit(partial(_judge, result.file, batch, asked), then)
            if not batches:
                then([])

        self._advance(0, member.path)
        if library.needs:
            self._workers.submit(partial(_unpack, origin, member, scratch), trace)
        else:
            self._workers.submit(partial(_open, origin, member, scratch, question), opened)

    def _start_loose(
        self, origin: str, members: list[Member], library: Library, question: Question
    ) -> None:
        def judged(results: list[tuple[Fatbin, FatbinFindings]]) -> None:
            library.count_bytes(fatbin for fatbin, _ in results)
            library.findings += (findings for _, findings in results)
            self._advance(sum(member.size for member in members), members[-1].path)

        self._workers.submit(partial(_judge_loose, origin, members, question), judged)


def _batches(items: Sequence[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _mapped(file: Path) -> Buffer:
    with file.open("rb") as handle:
        try:
            return MappedFile(handle.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError as error:
            raise FormatError("it is empty") from error


def _devices(library: Library, targets: Sequence[Sm]) -> list[tuple[frozenset[str], int | None]]:
    return [
        (
            frozenset(
                name for name, row in library.best_copies.items() if row[column].status.is_dead
            ),
            shared_limit(sm),
        )
        for column, sm in enumerate(targets)
    ]


def _unpack(origin: str, member: Member, scratch: Path) -> Path:
    with reading(origin, member):
        return member.on_disk(scratch)


def _open(origin: str, member: Member, scratch: Path, question: Question) -> _Opened:
    with reading(origin, member):
        file = member.on_disk(scratch)
        data = _mapped(file)
        if data[: len(pe.MAGIC)] == pe.MAGIC:
            needs, fatbins = pe.read_windows_library(data)
            compiles = not is_nvidias(None, member.path) and pe.makes_kernels(data)
            return _Opened(file, needs, [], fatbins, makes_kernels=compiles)
        elf = Elf(data)
        imports = unbound_imports(elf) if question.every_image else []
        fatbins = find_fatbins(elf)
        opened = _Opened(file, host_needs(elf), imports, fatbins, read_linkage(elf))
        if is_nvidias(None, member.path):
            return opened
        spare = {sm: saved_bytes(fatbins, [sm]) for sm in question.targets}
        return replace(opened, makes_kernels=makes_kernels(elf), spare_bytes=spare)


def _judge(file: Path, fatbins: list[Fatbin], question: Question) -> list[FatbinFindings]:
    data = _mapped(file)
    return [judge_fatbin(data, fatbin, question) for fatbin in fatbins]


def _trace(
    origin: str,
    member: Member,
    file: Path,
    gpus: list[tuple[frozenset[str], int | None]],
    is_called: bool,
) -> LibraryTrace | None:
    # The disassemblers take longer to import than a small wheel takes to read without them.
    from archwheel.binary.trace import Device, is_worth_tracing, trace_library

    with reading(origin, member):
        elf, devices = Elf(_mapped(file)), [Device(*each) for each in gpus]
        return trace_library(elf, devices) if is_called or is_worth_tracing(elf, devices) else None


def _judge_loose(
    origin: str, members: list[Member], question: Question
) -> list[tuple[Fatbin, FatbinFindings]]:
    results = []
    for member in members:
        with reading(origin, member):
            data = member.read(limits.MAX_IMAGE_BYTES)
            for fatbin in fatbins_of_file(data):
                results.append((fatbin, judge_fatbin(data, fatbin, question)))
    return results
