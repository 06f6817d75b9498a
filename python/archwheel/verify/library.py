"""All that was found in one library, added up over its fatbins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from archwheel.arch.image import Image
from archwheel.binary.fatbin import Fatbin
from archwheel.binary.host import HostNeeds
from archwheel.verify.kernels import Compiled, FatbinFindings, Verdicts
from archwheel.verify.status import Status, Verdict, best, worst

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace

_UNLINKABLE = "it was compiled with -rdc, and another unit that it links with has no usable image"


@dataclass
class Library:
    path: str
    # None for loose cubins and fatbins, which count as one library.
    needs: HostNeeds | None = None
    unbound_imports: Sequence[str] = ()
    trace: LibraryTrace | None = None
    image_bytes: Counter[Image] = field(default_factory=Counter)
    opaque_bytes: int = 0
    findings: list[FatbinFindings] = field(default_factory=list)
    # Filled by `add_up`. A kernel may be in several fatbins, and the runtime may take any of them.
    kernels: dict[str, Verdicts] = field(default_factory=dict)
    best_copies: dict[str, Verdicts] = field(default_factory=dict)

    @property
    def has_device_code(self) -> bool:
        return bool(self.kernels or self.opaque_bytes)

    @property
    def unreadable(self) -> list[str]:
        return [error for findings in self.findings for error in findings.unreadable]

    @property
    def min_driver(self) -> int | None:
        return max((findings.min_driver for findings in self.findings), default=0) or None

    def copies(self, kernel: str) -> list[dict[Image, Compiled]]:
        """The kernel in each fatbin that has it. Known only if every image was asked for."""
        return [each.compiled[kernel] for each in self.findings if kernel in each.compiled]

    def count_bytes(self, fatbins: Iterable[Fatbin]) -> None:
        for entry in (entry for fatbin in fatbins for entry in fatbin.entries):
            if entry.opaque:
                self.opaque_bytes += entry.stored_size
            else:
                self.image_bytes[entry.image] += entry.stored_size

    def add_up(self) -> None:
        copies: dict[str, set[Verdicts]] = {}
        for name, verdicts in self._loadable_copies():
            copies.setdefault(name, set()).add(verdicts)
        for name in sorted(copies):
            rows = sorted(copies[name])
            self.kernels[name] = self.best_copies[name] = rows[0]
            if len(rows) > 1:
                self.best_copies[name] = tuple(map(best, zip(*rows, strict=True)))
                pick = best if self.needs is None else worst
                self.kernels[name] = tuple(map(pick, zip(*rows, strict=True)))

    def _loadable_copies(self) -> Iterable[tuple[str, Verdicts]]:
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


def _relinked(linked: Verdict, unit: Verdict, served: bool, linkable: bool) -> Verdict:
    if served:
        return linked
    return unit if linkable or unit.status.is_gap else Verdict(Status.MISSING, _UNLINKABLE)
