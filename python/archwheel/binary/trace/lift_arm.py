"""aarch64 instructions, decoded by Capstone, as steps.

Capstone's text is parsed because its detailed operands are some twenty times slower to get.
"""

import re
from functools import lru_cache

import capstone

from archwheel.binary.trace.steps import (
    FLAGS,
    UNKNOWN,
    Branch,
    Call,
    Compare,
    Compute,
    Forget,
    Jump,
    Load,
    Operand,
    Return,
    Select,
    Step,
    Store,
    Trap,
    move,
)

_DECODER = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
_REGISTER = re.compile(r"([xwvqdshb])(\d+)(?:\.(\w+)(?:\[(\d+)\])?)?$")
_SIZES = {"x": 8, "w": 4, "v": 16, "q": 16, "d": 8, "s": 4, "h": 2, "b": 1}
_MEMORY = re.compile(r"(ld|st)(u?r|ar|apr|lr|n?p)(s?)([bhw]?)$")
_ARITHMETIC = {"add": "add", "sub": "sub", "and": "and", "orr": "or", "eor": "xor", "mul": "mul"}
_ARITHMETIC |= {"lsl": "shl", "lsr": "shr", "asr": "sar", "udiv": "div", "sdiv": "div"}
_NO_EFFECT = re.compile(r"nop|hint|bti|pac|aut|xpac|prf|dmb|dsb|isb|msr|yield")
_SYNONYMS = {"cs": "hs", "cc": "lo"}


def lift(code: bytes, address: int) -> tuple[tuple[Step, ...], int]:
    """The steps of the instruction at the start of `code`, and the address after it."""
    return lift_word(int.from_bytes(code[:4], "little"), address), address + 4


def lift_word(word: int, address: int) -> tuple[Step, ...]:
    relative = word & 0x1C000000 == 0x14000000 or word & 0x1B000000 in (0x10000000, 0x18000000)
    return _lift(word, address if relative else 0)


@lru_cache(maxsize=1 << 15)
def _lift(word: int, address: int) -> tuple[Step, ...]:
    for _, _, name, text in _DECODER.disasm_lite(word.to_bytes(4, "little"), address):
        operands = [part.strip("[]!{ }") if "." not in part else part for part in text.split(", ")]
        try:
            steps = _translate(name, text, operands)
        except (ValueError, IndexError, KeyError):  # a form of the instruction that is not modelled
            steps = None
        return tuple(_forget_results(name, operands) if steps is None else steps)
    return (Trap(),)


def _operand(text: str) -> Operand:
    if text.startswith("#"):
        return int(text[1:], 0)
    if text in ("xzr", "wzr"):
        return 0
    return _name(text)


def _name(text: str) -> str:
    """A register, or the lowest or the named 8 bytes of a vector."""
    if text in ("sp", "xzr", "wzr"):
        return text[-2:]
    match = _REGISTER.match(text)
    if not match or (match[4] and match[3] != "d"):
        raise ValueError(text)
    return f"x{match[2]}" if match[1] in "xw" else f"v{match[2]}.{match[4] or 0}"


def _size(text: str) -> int:
    return 8 if text == "sp" or text.endswith("]") else _SIZES[text[0]]


def _lanes(text: str) -> list[str]:
    name = _name(text)
    return [name, name[:-1] + "1"] if _size(text) == 16 else [name]


def _translate(name: str, text: str, operands: list[str]) -> list[Step] | None:
    first = operands[0]
    if memory := _MEMORY.match(name):
        return _transfer(memory, text, operands)
    if name in ("mov", "fmov", "adr", "adrp"):
        if _size(first) == 16:
            return [*map(move, _lanes(first), _lanes(operands[1]))]
        return [move(_name(first), _operand(operands[1]), _size(first))]
    if name.removesuffix("s") in _ARITHMETIC and first[0] != "v":
        return _arithmetic(name, operands)
    if name in ("cmp", "cmn", "tst"):
        steps, right = _shifted(operands[1:])
        if name == "tst":
            steps.append(Compute("value", "and", _operand(first), right))
            return [*steps, Compare("value", 0, _size(first))]
        if name == "cmn":
            steps, right = [*steps, Compute("value", "sub", 0, right)], "value"
        return [*steps, Compare(_operand(first), right, _size(first))]
    if name == "movk":
        shift = int(operands[2][5:]) if len(operands) > 2 else 0
        kept = Compute("value", "and", _name(first), ~(0xFFFF << shift))
        return [kept, Compute(_name(first), "or", "value", int(operands[1][1:], 0) << shift)]
    if name == "movi" and _operand(operands[1]) == 0:
        return [move(lane, 0) for lane in _lanes(first)]
    if name == "dup" and first.endswith(".2d"):
        return [move(lane, _operand(operands[1])) for lane in _lanes(first)]
    if name[:-1] in ("sxt", "uxt"):
        steps, value = _shifted([operands[1], name])
        return [*steps, move(_name(first), value, _size(first))]
    if name in ("madd", "msub", "smaddl", "umaddl"):
        left, right, start = map(_operand, operands[1:])
        total = Compute(
            _name(first), "sub" if "sub" in name else "add", start, "value", _size(first)
        )
        return [Compute("value", "mul", left, right), total]
    if name in ("csel", "csinc"):
        condition = _SYNONYMS.get(operands[3], operands[3])
        otherwise = Compute("value", "add", _operand(operands[2]), int(name == "csinc"))
        return [otherwise, Select(_name(first), condition, _operand(operands[1]), "value")]
    if name == "cset":
        return [Select(_name(first), _SYNONYMS.get(operands[1], operands[1]), 1, 0)]
    return [] if _NO_EFFECT.match(name) else _control(name, operands)


def _control(name: str, operands: list[str]) -> list[Step] | None:
    if name in ("bl", "blr"):
        return [Call(_operand(operands[0]))]
    if name in ("b", "br"):
        return [Jump(_operand(operands[0]))]
    if name.startswith("ret"):
        return [Return()]
    if name in ("brk", "udf", "hlt"):
        return [Trap()]
    if name.startswith("b."):
        return [Branch(_SYNONYMS.get(name[2:], name[2:]), int(operands[0][1:], 0))]
    if name in ("cbz", "cbnz", "tbz", "tbnz"):
        bits = 1 << int(operands[1][1:], 0) if name[0] == "t" else -1
        condition = "nonzero" if name.endswith("nz") else "zero"
        return [
            Compute("value", "and", _operand(operands[0]), bits, _size(operands[0])),
            Branch(condition, int(operands[-1][1:], 0), "value"),
        ]
    return None


def _shifted(operands: list[str]) -> tuple[list[Step], Operand]:
    """A last operand, with its shift or extension if it has one."""
    value = _operand(operands[0])
    if len(operands) == 1:
        return [], value
    kind, _, amount = operands[1].partition(" #")
    if isinstance(value, int) and kind == "lsl":
        return [], value << int(amount)
    if kind in _ARITHMETIC:
        return [Compute("shifted", _ARITHMETIC[kind], value, int(amount))], "shifted"
    bits = {"b": 8, "h": 16, "w": 32, "x": 64}[kind[-1]]
    if kind[0] == "s":
        widen = Compute("shifted", "extend", value, bits)
    else:
        widen = move("shifted", value, bits // 8)
    return [widen, Compute("shifted", "shl", "shifted", int(amount or 0))], "shifted"


def _arithmetic(name: str, operands: list[str]) -> list[Step]:
    result, left, size = _name(operands[0]), _operand(operands[1]), _size(operands[0])
    steps, right = _shifted(operands[2:])
    if name == "subs":
        steps.append(Compare(left, right, size))
    if name == "sub" and isinstance(right, int):
        name, right = "add", -right
    steps.append(Compute(result, _ARITHMETIC[name.removesuffix("s")], left, right, size))
    if name in ("adds", "ands"):
        steps.append(Compare(result, 0, size))
    return steps


def _transfer(form: re.Match[str], text: str, operands: list[str]) -> list[Step]:
    direction, kind, signed, width = form.groups()
    count = 2 if kind.endswith("p") else 1
    size = {"b": 1, "h": 2, "w": 4}.get(width) or _size(operands[0])
    base, rest = _operand(operands[count]), operands[count + 1 :]
    steps: list[Step] = []
    after: list[Step] = []
    offset = 0
    if rest and rest[0].startswith("#"):
        offset = int(rest[0][1:], 0)
        if not text.endswith("]"):
            after.append(Compute(_name(operands[count]), "add", base, offset))
            offset = offset if text.endswith("!") else 0
    elif rest:
        steps, index = _shifted(rest)
        steps.append(Compute("place", "add", base, index))
        base = "place"
    lanes = [lane for register in operands[:count] for lane in _lanes(register)]
    size = min(size, 8)
    places = [(lane, offset + number * size) for number, lane in enumerate(lanes)]
    if direction == "st":
        steps += (Store(0 if lane == "zr" else lane, base, at, size) for lane, at in places)
        return steps + after
    # A pair may load its own base register, which has to come last.
    for lane, at in sorted(places, key=lambda place: place[0] == base):
        steps.append(Load(lane, base, at, size))
        if signed:
            steps.append(Compute(lane, "extend", lane, 8 * size, _size(operands[0])))
    return steps + after


def _forget_results(name: str, operands: list[str]) -> list[Step]:
    registers = [re.match(r"\W*([xwvqdshb])(\d+)", text) for text in operands]
    names = [f"{'x' if r[1] in 'xw' else 'v'}{r[2]}" for r in registers if r]
    if "cmp" in name or "cmn" in name:
        return [Forget(FLAGS)]
    if not names:
        return []
    if name.startswith("st") and "x" not in name:
        return [Store(UNKNOWN, names[-1], 0, 8)] if names[-1].startswith("x") else []
    # An atomic operation leaves the old value in its second register.
    is_atomic = re.match(r"ld(add|clr|eor|set)|swp|lda?xp", name)
    steps: list[Step] = [Forget(FLAGS)] if name.endswith("s") else []
    for result in names[: 2 if is_atomic else 1]:
        lanes = [result] if result[0] == "x" else [f"{result}.0", f"{result}.1"]
        steps += (Forget(lane, tuple(names[1:])) for lane in lanes)
    return steps
