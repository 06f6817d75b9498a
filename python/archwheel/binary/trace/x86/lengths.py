"""Where x86-64 instructions start, and which of their bytes are an offset from their end.

An automaton takes one byte a step. As a table it runs over a whole library in numpy, where
Capstone would take many times as long as the rest of the trace.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np


class Reach(Enum):
    CALL = auto()
    JUMP = auto()
    MEMORY = auto()  # [rip + offset]


class Offset(NamedTuple):
    """A signed distance from the end of the instruction, which is `tail` bytes after it."""

    reach: Reach
    width: int
    tail: int = 0


class _Prefixes(NamedTuple):
    operand_bytes: int = 4
    address_bytes: int = 8
    has_any: bool = False


class _Expect(NamedTuple):
    part: str
    # The map of an opcode, else the bytes of the immediate at the instruction's end.
    number: int = 0
    after_bytes: int = 0


_State: TypeAlias = Offset | _Prefixes | _Expect
_START = _Prefixes()

# What follows each opcode, as in the opcode maps of Intel's manual.
#   .  nothing     m  ModRM        1 to 3  so many bytes     z  2 or 4 bytes    v  2, 4 or 8 bytes
#   a  an address  B  ModRM, 1     Z  ModRM, z               t, T  as B, Z for `test`, else as m
#   c  a call      j, J  a jump of 1 or 4 bytes              *  a prefix or an escape
_ONE_BYTE = """
    mmmm1z..mmmm1z.* mmmm1z..mmmm1z.. mmmm1z*.mmmm1z*. mmmm1z*.mmmm1z*.
    **************** ................ ..*m****zZ1B.... jjjjjjjjjjjjjjjj
    BZ.Bmmmmmmmmmmm* ................ aaaa....1z...... 11111111vvvvvvvv
    BB2.**BZ3.2..1.. mmmm....mmmmmmmm jjjj1111cJ.j.... *.**..tT......mm
"""
_TWO_BYTE = """
    mmmm.........m.B mmmmmmmmmmmmmmmm 1111....mmmmmmmm ........*.*.....
    mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm BBBBmmm.mmmmmmmm
    JJJJJJJJJJJJJJJJ mmmmmmmmmmmmmmmm ...mBmmm...mBmmm mmmmmmmmmmBmmmmm
    mmBmBBBm........ mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm mmmmmmmmmmmmmmmm
"""
# Maps 8 to 10 are AMD's XOP. In any other, a ModRM byte ends the instruction.
_MAPS = {0: "".join(_ONE_BYTE.split()), 1: "".join(_TWO_BYTE.split())}
_MAPS |= {3: "B" * 256, 8: "B" * 256, 10: "Z" * 256}
_ESCAPES = {
    (0, 0x0F): _Expect("opcode", 1),
    (1, 0x38): _Expect("opcode", 2),
    (1, 0x3A): _Expect("opcode", 3),
    (0, 0xC5): _Expect("opcode", 1, after_bytes=1),
    (0, 0xC4): _Expect("vex map"),
    (0, 0x62): _Expect("evex map"),
    (0, 0x8F): _Expect("xop map or modrm"),
}
# A row of the table has a column for each byte, then one for each byte that starts a function.
_ROW, _STARTS_FUNCTION = 512, 256
_LANE_BYTES = 512


def _end(after_bytes: int) -> _State:
    return _Expect("end", after_bytes=after_bytes) if after_bytes else _START


def _step(state: _State, byte: int) -> _State:
    match state:
        case _Prefixes():
            return _after_opcode(0, byte, state)
        case Offset(_, width, tail):
            return _end(width + tail - 1)
        case _Expect("end", _, left):
            return _end(left - 1)
        case _Expect("opcode", number, 0):
            return _after_opcode(number, byte, _START)
        case _Expect("opcode", number, left):
            return _Expect("opcode", number, left - 1)
        case _Expect("evex map"):
            return _Expect("opcode", _known_map(byte & 7), after_bytes=2)
        case _Expect(part) if part == "vex map" or (part == "xop map or modrm" and byte & 0x18):
            return _Expect("opcode", _known_map(byte & 0x1F), after_bytes=1)
        case _Expect("sib", immediate):
            return _end(immediate + (4 if byte & 7 == 5 else 0))
    is_test = byte & 0x30 == 0
    return _after_modrm(byte, state.number if state.part != "test modrm" or is_test else 0)


def _known_map(number: int) -> int:
    return number if number and number in _MAPS else 2


def _after_opcode(number: int, byte: int, prefixes: _Prefixes) -> _State:
    form = _MAPS[number][byte] if number in _MAPS else "m"
    operand, address, _ = prefixes
    immediates = {"z": min(operand, 4), "v": operand, "a": address, "b": 1, "m": 0, ".": 0}
    match form:
        case "*" if (number, byte) in _ESCAPES:
            return _ESCAPES[number, byte]
        case "*":
            operand = 2 if byte == 0x66 else 8 if byte & 0xF8 == 0x48 else operand
            return _Prefixes(operand, 4 if byte == 0x67 else address, has_any=True)
        case "c":
            return Offset(Reach.CALL, 4)
        case "j" | "J":
            return Offset(Reach.JUMP, 1 if form == "j" else 4)
        case "m" | "B" | "Z":
            return _Expect("modrm", immediates[form.lower()])
        case "t" | "T":
            return _Expect("test modrm", immediates["b" if form == "t" else "z"])
    return _end(int(form) if form.isdigit() else immediates[form])


def _after_modrm(byte: int, immediate: int) -> _State:
    mode, register = byte >> 6, byte & 7
    if mode == 3:
        return _end(immediate)
    if (mode, register) == (0, 5):
        return Offset(Reach.MEMORY, 4, immediate)
    if (mode, register) == (0, 4):
        return _Expect("sib", immediate)
    return _end((register == 4) + (0, 1, 4)[mode] + immediate)


class _Table(NamedTuple):
    """States are numbered by where their row starts. An instruction starts in state 0."""

    steps: list[int]
    array: np.ndarray
    offsets: dict[int, Offset]


@cache
def _table() -> _Table:
    states: list[_State] = [_START]
    rows, steps = {states[0]: 0}, []
    for state in states:
        for byte in range(256):
            following = _step(state, byte)
            if following not in rows:
                rows[following] = _ROW * len(states)
                states.append(following)
            steps.append(rows[following])
        steps += steps[:256]
    offsets = {row: state for state, row in rows.items() if isinstance(state, Offset)}
    return _Table(steps, np.array(steps, np.uint16), offsets)


def measure(code: bytes) -> tuple[int, Offset | None]:
    """The length of the first instruction, 0 if it is cut off, and its offset if it has one."""
    steps, _, offsets = _table()
    state = 0
    for length, byte in enumerate(code, 1):
        state = steps[state + byte]
        if not state:
            return length, None
        if offset := offsets.get(state):
            length += offset.width + offset.tail
            return (length, offset) if length <= len(code) else (0, None)
    return 0, None


def find_offsets(
    code: bytes, functions: np.ndarray
) -> Iterator[tuple[Offset, np.ndarray, np.ndarray]]:
    """Each kind of offset, with the starts and the ends of the instructions that have one."""
    states = _states(code, functions)
    starts = np.flatnonzero(states == 0)
    for state, offset in _table().offsets.items():
        fields = np.flatnonzero(states == state)
        fields = fields[fields <= len(code) - offset.width - offset.tail]
        yield offset, starts[starts.searchsorted(fields) - 1], fields + offset.width + offset.tail


def _states(code: bytes, functions: np.ndarray) -> np.ndarray:
    """The state before each byte."""
    steps, array, _ = _table()
    symbols = np.frombuffer(code + bytes(-len(code) % _LANE_BYTES), np.uint8).astype(np.uint16)
    symbols[functions] += _STARTS_FUNCTION
    # All lanes advance together, each on the guess that it starts with an instruction.
    columns = symbols.reshape(-1, _LANE_BYTES).T.copy()
    previous = np.zeros_like(columns[0])
    for column in columns:
        previous = array.take(previous + column, out=column, mode="clip")
    states = np.concatenate([np.zeros(1, np.uint16), columns.T.ravel()])[: len(code)]
    # A wrong guess falls into step with the truth within a few instructions.
    known, inputs = states.data, symbols.data
    for seam in range(_LANE_BYTES, len(code), _LANE_BYTES):
        for at in range(seam, len(code) - 1):
            state = steps[known[at] + inputs[at]]
            if state == known[at + 1]:
                break
            known[at + 1] = state
    states[functions] = 0
    return states
