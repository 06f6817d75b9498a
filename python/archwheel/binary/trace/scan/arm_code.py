"""A run of aarch64 functions as an array of instruction words. Places are indexes into it."""

import numpy as np

from archwheel.binary.trace.layout import Addresses, Layout, Span, within
from archwheel.binary.trace.scan.references import leaves_function

# The top ten bits of `add x, x, #offset` and of `ldr x, [x, #offset]`.
ADD, LOAD = 0x244, 0x3E5
_B, _BL = 0b000101, 0b100101


def signed(field: np.ndarray, bits: int) -> Addresses:
    sign = 1 << (bits - 1)
    return ((field.astype(np.int64) & (2 * sign - 1)) ^ sign) - sign


class Code:
    def __init__(self, layout: Layout, bounds: Addresses) -> None:
        self.layout, self.bounds, self.base = layout, bounds, int(bounds[0])
        data = layout.read(Span(self.base, int(bounds[-1])))
        words = self.words = np.frombuffer(data, "<u4", len(data) // 4).copy()
        self._undo_veneers()
        # Each of these is the instructions' places and their targets' places.
        self.calls = self._branches(words >> 26 == _BL, 0, 26)
        always = self._branches(words >> 26 == _B, 0, 26)
        wide = self._branches((words >> 24 == 0x54) | (words & 0x7E000000 == 0x34000000), 5, 19)
        narrow = self._branches(words & 0x7E000000 == 0x36000000, 5, 14)
        sites, targets = map(np.concatenate, zip(always, wide, narrow, strict=True))
        self.jumps = sites, targets
        self._by_register = np.flatnonzero(words & 0xFE200000 == 0xD6000000)  # ret, br
        # The instructions that never go on to the next.
        self.stops = np.append(always[0], self._by_register)

    def address(self, places: np.ndarray) -> Addresses:
        return self.base + 4 * places.astype(np.int64)

    def functions_without_exit(self) -> list[int]:
        sites, targets = map(self.address, self.jumps)
        leaving = sites[leaves_function(self.bounds, sites, targets)]
        exits = np.append(leaving, self.address(self._by_register))
        with_exit = self.bounds[self.bounds.searchsorted(exits, "right") - 1]
        return [int(start) for start in np.setdiff1d(self.bounds[:-1], with_exit)]

    def _branches(self, chosen: np.ndarray, shift: int, bits: int) -> tuple[Addresses, Addresses]:
        places = np.flatnonzero(chosen)
        return places, places + signed(self.words[places] >> shift, bits)

    def _undo_veneers(self) -> None:
        """To avoid a processor erratum, the linker moves a load away and jumps there and back."""
        layout = self.layout
        jumps, targets = self._branches(self.words >> 26 == _B, 0, 26)
        targets = self.address(targets)
        moved = layout.outside_unwind_ranges(targets) & within(layout.code, targets + 4)
        for at, target in zip(jumps[moved].tolist(), targets[moved].tolist(), strict=True):
            instruction, back = np.frombuffer(layout.file.read(target, 8), "<u4").tolist()
            if back == _B << 26 | ((self.base + 4 * at - target) // 4 & 0x3FFFFFF):
                self.words[at] = instruction
