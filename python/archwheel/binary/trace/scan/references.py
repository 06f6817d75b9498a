"""What a scan of machine code finds."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace.layout import Addresses, Span

# Code is scanned in pieces of about this size, which bounds the memory that the arrays take.
_PIECE_BYTES, _LONGEST_FUNCTION = 1 << 20, 1 << 23


class Use(IntEnum):
    BRANCH = 0  # calls it or jumps to it
    ADDRESS = 1  # takes its address
    READ = 2  # the word there
    WRITE = 3


class References(NamedTuple):
    """Three parallel arrays: an instruction, the address that it names and its `Use`."""

    sites: Addresses
    targets: Addresses
    uses: Addresses

    @classmethod
    def of(cls, sites: Addresses, targets: Addresses, use: Use) -> "References":
        return cls(sites, targets, np.full(len(sites), use, np.int64))

    @classmethod
    def from_rows(cls, rows: list[tuple[int, int, Use]]) -> "References":
        return cls(*np.array(rows, np.int64).reshape(-1, 3).T)

    @classmethod
    def join(cls, parts: Iterable["References"]) -> "References":
        return cls(*map(np.concatenate, zip(cls.from_rows([]), *parts, strict=True)))

    def where(self, kept: np.ndarray) -> "References":
        return References(self.sites[kept], self.targets[kept], self.uses[kept])


def pieces(spans: list[Span], starts: Addresses) -> Iterator[Addresses]:
    """Runs of whole functions. Each is the functions' starts, then the end of the last."""
    for start, end in spans:
        inner = starts[starts.searchsorted(start, "right") : starts.searchsorted(end)]
        bounds = np.unique(np.concatenate([[start], inner, [end]]))
        if np.diff(bounds).max() > _LONGEST_FUNCTION:
            raise FormatError("its unwind table does not cover its code")
        cuts = np.unique(bounds.searchsorted([*range(start, end, _PIECE_BYTES), end]))
        for first, last in zip(cuts[:-1], cuts[1:], strict=True):  # noqa: RUF007 (arrays)
            yield bounds[first : last + 1]


def leaves_function(bounds: Addresses, sites: Addresses, targets: Addresses) -> np.ndarray:
    return np.asarray(bounds.searchsorted(sites, "right") != bounds.searchsorted(targets, "right"))
