"""All that was found in one library, added up over its fatbins."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary.fatbin import Fatbin
from archwheel.binary.host import HostNeeds
from archwheel.verify.drivers import driver_for_cuda, too_old_message
from archwheel.verify.kernels import Compiled, FatbinFindings, Judgements
from archwheel.verify.loading import Linkage
from archwheel.verify.status import Judgement, Status, best, worst

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace

# Under this share of the kernels, code is a helper, however widely it is built.
LEAST_MAIN_SHARE = 1 / 20

_CUDART_MAJOR = re.compile(r"(?:\.so\.|64_)(1[0-9])")
_UNLINKABLE = "it was compiled with -rdc, and another unit that it links with has no usable image"


@dataclass
class Library:
    path: str
    # None for loose cubins and fatbins, which count as one library.
    needs: HostNeeds | None = None
    unbound_imports: Sequence[str] = ()
    linkage: Linkage | None = None
    trace: LibraryTrace | None = None
    # It compiles kernels at run time, or loads some that are in no fatbin.
    makes_kernels: bool = False
    # Installed beside the input, and read only because an op calls it.
    is_dependency: bool = False
    # What a slice for each target would drop.
    spare_bytes: dict[Sm, int] = field(default_factory=dict)
    image_bytes: Counter[Image] = field(default_factory=Counter)
    opaque_bytes: int = 0
    findings: list[FatbinFindings] = field(default_factory=list)
    # Filled by `add_up`. A kernel may be in several fatbins, and the runtime may take any of them.
    kernels: dict[str, Judgements] = field(default_factory=dict)
    best_copies: dict[str, Judgements] = field(default_factory=dict)
    # Its CUDA major release, if the driver in question is too old for that.
    cuda_too_new: int | None = None

    @property
    def name(self) -> str:
        """What other libraries need it by."""
        return (self.linkage and self.linkage.soname) or self.path.rpartition("/")[2]

    @property
    def has_device_code(self) -> bool:
        return bool(self.kernels or self.opaque_bytes)

    @property
    def unreadable(self) -> list[str]:
        return [error for findings in self.findings for error in findings.unreadable]

    @property
    def min_driver(self) -> int | None:
        floors = [findings.min_driver for findings in self.findings]
        return max([*floors, driver_for_cuda(self.cuda or 0) if floors else 0]) or None

    @property
    def cuda(self) -> int | None:
        """The major release of the runtime that it needs or, to go by its cubins, has linked in."""
        if self.needs is None:
            return None
        if named := _CUDART_MAJOR.search(self.needs.cudart or ""):
            return int(named[1])
        majors = Counter(each.toolkit[0] for each in self.findings if each.toolkit)
        # cuFFT keeps most of its cubins from older releases. A stray newer one proves nothing.
        return max((each for each in majors if majors[each] * 10 >= majors.total()), default=None)

    def copies(self, kernel: str) -> list[dict[Image, Compiled]]:
        """The kernel in each fatbin that has it. Known only if every image was asked for."""
        return [each.compiled[kernel] for each in self.findings if kernel in each.compiled]

    def hardly_runs(self, column: int) -> bool:
        return self._count_running(column) < len(self.kernels) * LEAST_MAIN_SHARE

    def predates(self, column: int) -> bool:
        """Whether its arch list ends before the target, and only code that it links in runs."""
        older = {
            name
            for each in self.findings
            if each.predates[column]
            for name in each.kernels
            if self.best_copies.get(name, each.kernels[name])[column].status is Status.MISSING
        }
        return self._count_running(column) < len(older) * LEAST_MAIN_SHARE

    def _count_running(self, column: int) -> int:
        return sum(not row[column].status.is_dead for row in self.best_copies.values())

    def count_bytes(self, fatbins: Iterable[Fatbin]) -> None:
        for entry in (entry for fatbin in fatbins for entry in fatbin.entries):
            if entry.opaque:
                self.opaque_bytes += entry.stored_size
            else:
                self.image_bytes[entry.image] += entry.stored_size

    def add_up(self, driver: int | None) -> None:
        stopped = None
        if driver is not None and (cuda := self.cuda) and driver < driver_for_cuda(cuda):
            self.cuda_too_new = cuda
            stopped = Judgement(Status.MISSING, too_old_message(cuda, driver))
        copies: dict[str, set[Judgements]] = {}
        for name, verdicts in self._loadable_copies():
            verdicts = (stopped,) * len(verdicts) if stopped else verdicts
            copies.setdefault(name, set()).add(verdicts)
        for name in sorted(copies):
            rows = sorted(copies[name])
            self.kernels[name] = self.best_copies[name] = rows[0]
            if len(rows) > 1:
                self.best_copies[name] = tuple(map(best, zip(*rows, strict=True)))
                pick = best if self.needs is None else worst
                self.kernels[name] = tuple(map(pick, zip(*rows, strict=True)))

    def _loadable_copies(self) -> Iterable[tuple[str, Judgements]]:
        """With -rdc, the driver links the units anew where the linked fatbin has no image."""
        units = [each for each in self.findings if each.relocatable]
        linked = [each for each in self.findings if not each.relocatable]
        unit_kernels = {name: row for unit in units for name, row in unit.kernels.items()}
        linkable = [all(column) for column in zip(*(unit.served for unit in units), strict=True)]
        for findings in linked:
            for name, verdicts in findings.kernels.items():
                if name in unit_kernels:
                    columns = verdicts, unit_kernels[name], findings.served, linkable
                    verdicts = tuple(map(_relinked, *columns))
                yield name, verdicts
        if not any(findings.kernels for findings in linked):
            yield from unit_kernels.items()


def _relinked(linked: Judgement, unit: Judgement, served: bool, linkable: bool) -> Judgement:
    if served:
        return linked
    return unit if linkable or unit.status.is_gap else Judgement(Status.MISSING, _UNLINKABLE)
