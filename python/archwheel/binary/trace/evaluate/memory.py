"""What is known about memory along one path through the code."""

from typing import TypeAlias

from archwheel.binary.trace.layout import IMPORTS, LONGEST_TEXT, Layout, holds

# None is a value that is not known.
Value: TypeAlias = int | None
# Eight aligned bytes, and a mask of the bits that are known.
_Word: TypeAlias = tuple[int, int]
Changes: TypeAlias = dict[int, _Word]

HEAP, STACK = 4 * IMPORTS, 6 * IMPORTS
ALL_BITS = (1 << 64) - 1
_UNKNOWN = (0, 0)
# Blocks lie this far apart, so that any pointer into one tells which it is.
_BLOCK = 1 << 20


def heap_block(address: Value) -> int | None:
    return address & -_BLOCK if address is not None and HEAP <= address < 5 * IMPORTS else None


def is_on_stack(address: Value) -> bool:
    return address is not None and abs(address - STACK) < 1 << 32


class Memory:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._words: Changes = {}
        self._loaded: Changes = {}
        self._undo: list[tuple[int, _Word | None]] = []
        self._block_sizes: list[int] = []
        # Every (address, pointer) stored outside the stack, on any path.
        self.stored: set[tuple[int, int]] = set()
        # Grows with the time spent here, which one instruction can make long.
        self.effort = 0

    def allocate(self, size: Value) -> int:
        self._block_sizes.append(min(size or 0, _BLOCK))
        return HEAP + _BLOCK * (len(self._block_sizes) - 1)

    def block_size(self, block: int) -> int:
        number = (block - HEAP) // _BLOCK
        return self._block_sizes[number] if number < len(self._block_sizes) else 0

    def load(self, address: Value, size: int = 8) -> Value:
        if address is None or size > 8:
            return None
        self.effort += 1
        skew = address & 7
        bits, known = self._words.get(address - skew) or self._initial(address - skew)
        if skew + size > 8:
            following = address - skew + 8
            more_bits, more_known = self._words.get(following) or self._initial(following)
            bits, known = bits | more_bits << 64, known | more_known << 64
        mask = (1 << 8 * size) - 1
        # Four bytes may be a three-byte structure, such as an optional dispatch key, and padding.
        if size == 4:
            known |= 0xFF << 8 * (skew + 3)
        return bits >> 8 * skew & mask if known >> 8 * skew & mask == mask else None

    def store(self, address: Value, value: Value, size: int = 8) -> None:
        if address is None:
            return
        skew = address & 7
        if size == 8 and skew == 0:
            self._write(address, _UNKNOWN if value is None else (value & ALL_BITS, ALL_BITS))
            if value and address < 5 * IMPORTS:
                self.stored.add((address, value))
            return
        mask = (1 << 8 * size) - 1 << 8 * skew
        bits = (value or 0) << 8 * skew & mask
        for start in range(address - skew, address + size, 8):
            # Padding is copied along with the fields beside it, so bytes never written count as 0.
            old_bits, known = self._words.get(start) or (
                self._initial(start) if start < IMPORTS else (0, ALL_BITS)
            )
            part = mask & ALL_BITS
            known = known & ~part if value is None else known | part
            self._write(start, (old_bits & ~part | bits & part, known))
            mask, bits = mask >> 64, bits >> 64

    def erase(self, address: int, size: int) -> None:
        """As if a dead object had never been written."""
        for start in range(address & -8, address + size, 8):
            self._undo.append((start, self._words.pop(start, None)))

    def is_written(self, address: int) -> bool:
        return address in self._words

    def text(self, address: Value) -> str | None:
        """The NUL-terminated string at an address."""
        if address is None:
            return None
        if holds(self._layout.constants, address):
            text = self._layout.text(address)
            self.effort += (LONGEST_TEXT if text is None else len(text)) // 16
            return text
        found = bytearray()
        while byte := self.load(address + len(found), 1):
            found.append(byte)
            if len(found) > LONGEST_TEXT:
                return None
        return None if byte is None else found.decode(errors="replace")

    def checkpoint(self) -> int:
        return len(self._undo)

    def roll_back(self, checkpoint: int) -> None:
        while len(self._undo) > checkpoint:
            address, word = self._undo.pop()
            if word is None:
                self._words.pop(address, None)
            else:
                self._words[address] = word

    def drop_frames(self, checkpoint: int, stack_pointer: Value) -> None:
        """Forget the locals of a call that has returned, so that the next cannot find them."""
        kept = []
        for entry in self._undo[checkpoint:]:
            if stack_pointer and is_on_stack(entry[0]) and entry[0] < stack_pointer:
                self._words.pop(entry[0], None)
            else:
                kept.append(entry)
        self._undo[checkpoint:] = kept

    def changes_since(self, checkpoint: int) -> Changes:
        self.effort += len(self._undo) - checkpoint
        return {at: self._words.get(at, _UNKNOWN) for at, _ in self._undo[checkpoint:]}

    def apply_common(self, outcomes: list[Changes]) -> None:
        """Keep what the paths that wrote a word agree on."""
        merged: Changes = {}
        for changes in outcomes:
            for address, word in changes.items():
                merged[address] = word if merged.get(address, word) == word else _UNKNOWN
        for address, word in merged.items():
            self._write(address, word)

    def _write(self, address: int, word: _Word) -> None:
        self._undo.append((address, self._words.get(address)))
        self._words[address] = word

    def _initial(self, address: int) -> _Word:
        if address >= IMPORTS:
            return _UNKNOWN
        if address not in self._loaded:
            layout = self._layout
            if address in layout.pointers:
                word = layout.pointers[address], ALL_BITS
            elif holds(layout.got, address):
                word = _UNKNOWN
            elif layout.file.offset_of(address, 8) is not None:
                word = int.from_bytes(layout.file.read(address, 8), "little"), ALL_BITS
            else:
                word = (0, ALL_BITS) if holds(layout.data, address) else _UNKNOWN
            self._loaded[address] = word
        return self._loaded[address]
