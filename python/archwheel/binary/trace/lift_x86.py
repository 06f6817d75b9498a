"""x86-64 instructions as steps."""

import re
from collections.abc import Iterator
from functools import lru_cache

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
from archwheel.binary.trace.x86.decode import Effects, Memory, Register, decode, effects, split

_CONDITIONS = {"e": "eq", "ne": "ne", "b": "lo", "ae": "hs", "be": "ls", "a": "hi", "l": "lt"}
_CONDITIONS |= {"ge": "ge", "le": "le", "g": "gt", "s": "mi", "ns": "pl"}
_ARITHMETIC = {name: name for name in ("add", "sub", "and", "or", "xor", "shl", "shr", "sar")}
_ARITHMETIC |= {"imul": "mul", "inc": "add", "dec": "sub"}
_VECTOR_MOVES = {"movaps", "movups", "movapd", "movupd", "movdqa", "movdqu", "movdqa64", "movdqu64"}
_VECTOR_MOVES |= {"movdqu8"}
_FILLS_AND_COPIES = {name + size for name in ("stos", "movs") for size in "bwdq"}
_REPEATED = re.compile(rb"\x66?\xf3\x66?\x48?[\xa4\xa5\xaa\xab]")  # one of those, after `rep`


def lift(code: bytes, address: int) -> tuple[tuple[Step, ...], int]:
    """The steps of the instruction at the start of `code`, and the address after it."""
    encoding, target = split(code, address)
    steps, after = _lift(encoding, target), address + len(encoding)
    if _REPEATED.fullmatch(encoding):
        count = Compute("rcx", "sub", "rcx", 1)
        steps = Branch("zero", after, "rcx"), *steps, count, Jump(address)
    return steps, after


@lru_cache(maxsize=1 << 14)
def _lift(encoding: bytes, target: int | None) -> tuple[Step, ...]:
    name, operands, is_masked = decode(encoding, target)
    lifter = _Lifter(operands)
    is_modelled = not is_masked and lifter.translate(name)
    return tuple(lifter.steps if is_modelled else lifter.forget_results(effects(encoding)))


class _Lifter:
    def __init__(self, operands: tuple[Register | Memory | int, ...]) -> None:
        self._operands = operands
        self.steps: list[Step] = []

    def translate(self, name: str) -> bool:
        steps, read, write = self.steps, self._read, self._write
        if name in ("mov", "movabs", "movzx"):
            write(read(1))
        elif name == "lea":
            steps.append(Compute("value", "add", *self._place(1)))
            write("value")
        elif name == "push":
            steps += Store(read(0), "rsp", -8, 8), Compute("rsp", "sub", "rsp", 8)
        elif name == "pop":
            steps += Load("value", "rsp", 0, 8), Compute("rsp", "add", "rsp", 8)
            write("value")
        elif name == "leave":
            steps += Compute("rsp", "add", "rbp", 8), Load("rbp", "rbp", 0, 8)
        elif name == "call":
            steps.append(Call(read(0)))
        elif name == "jmp":
            steps.append(Jump(read(0)))
        elif name == "ret":
            steps.append(Return())
        elif name in ("ud2", "int3", "hlt", "invalid"):
            steps.append(Trap())
        elif name == "cmp":
            steps.append(Compare(read(0), read(1), self._size(0)))
        elif name == "test":
            steps += Compute("value", "and", read(0), read(1)), Compare("value", 0, self._size(0))
        elif name in ("movsx", "movsxd"):
            steps.append(Compute("value", "extend", read(1), 8 * self._size(1)))
            write("value")
        elif name in ("div", "idiv"):
            size, divisor = self._size(0), read(0)
            steps += (
                Compute("value", "div", "rax", divisor),
                Compute("part", "mul", "value", divisor),
            )
            steps += Compute("rdx", "sub", "rax", "part", size), move("rax", "value", size)
        elif name in ("cdq", "cqo"):
            steps.append(Forget("rdx"))
        elif name == "cdqe":
            steps.append(Compute("rax", "extend", "rax", 32))
        elif name in _ARITHMETIC and (name != "imul" or len(self._operands) > 1):
            self._arithmetic(_ARITHMETIC[name])
        elif name.startswith(("j", "loop")) and isinstance(target := read(0), int):
            steps += [Forget("rcx")] * name.startswith("loop")
            steps.append(Branch(_CONDITIONS.get(name[1:], ""), target))
        elif name in _FILLS_AND_COPIES and self._is_string_form():
            self._fill_or_copy(copies=name.startswith("movs"))
        elif name.startswith("cmov"):
            steps.append(Select("value", _CONDITIONS.get(name[4:], ""), read(1), read(0)))
            write("value")
        elif name.startswith("set") and name[3:] in _CONDITIONS:
            steps.append(Select("value", _CONDITIONS[name[3:]], 1, 0))
            write("value")
        else:
            return name in ("nop", "endbr64", "vzeroupper") or self._vector(name.removeprefix("v"))
        return True

    def forget_results(self, changed: Effects) -> Iterator[Step]:
        self.steps = []
        if changed.writes_memory and isinstance(self._operands[0], Memory):
            base, offset = self._place(0)
            yield from self.steps
            yield Store(UNKNOWN, base, offset, self._size(0))
        for name, size, _ in changed.registers:
            yield from map(Forget, _lanes(name, 32) if size >= 16 else [name])
        if changed.changes_flags:
            yield Forget(FLAGS)

    def _arithmetic(self, operation: str) -> None:
        count, size = len(self._operands), self._size(0)
        left, right = self._read(count // 3), self._read(count - 1) if count > 1 else 1
        if operation in ("xor", "sub") and count == 2 and self._same_register(0, 1):
            left = right = 0
        if operation == "sub":
            self.steps.append(Compare(left, right, size))
        self.steps.append(Compute("value", operation, left, right, size))
        if operation != "sub":
            self.steps.append(Compare("value", 0, size))
        self._write("value")

    def _is_string_form(self) -> bool:
        """`movsd` also names a move of one double."""
        return not any(isinstance(each, Register) and each.size > 8 for each in self._operands)

    def _fill_or_copy(self, copies: bool) -> None:
        size = self._size(0)
        if copies:
            self.steps += Load("value", "rsi", 0, size), Compute("rsi", "add", "rsi", size)
        stored = "value" if copies else "rax"
        self.steps += Store(stored, "rdi", 0, size), Compute("rdi", "add", "rdi", size)

    def _vector(self, name: str) -> bool:
        """Compilers copy strings and pairs of pointers through vector registers."""
        last = len(self._operands) - 1
        lanes: list[Operand]
        if name in _VECTOR_MOVES:
            lanes = self._read_lanes(1)
        elif name == "movq":
            lanes = [self._read_lanes(1)[0], 0]
        elif name in ("pxor", "xorps", "pxord") and self._same_register(last - 1, last):
            lanes = [0] * 4
        elif name in ("punpcklqdq", "movlhps", "unpcklpd") or (name == "movhps" and self._loads()):
            lanes = [self._read_lanes(last - 1)[0], self._read_lanes(last)[0]]
        elif name == "movhps":
            lanes = self._read_lanes(1)[1:]
        elif name == "pinsrq" and self._operands[last] == 1:
            lanes = [self._read_lanes(last - 2)[0], self._read(last - 1)]
        else:
            return False
        copies = _lanes("copy", 8 * len(lanes))
        self.steps += map(move, copies, lanes)
        size = self._size(0)
        if size <= 8:
            self._write(copies[0])
            return True
        copies += [UNKNOWN] * (size // 8)
        if isinstance(destination := self._operands[0], Register):
            self.steps += map(move, _lanes(destination.name, size), copies)
        else:
            base, offset = self._place(0)
            self.steps += (Store(copies[n], base, offset + 8 * n, 8) for n in range(size // 8))
        return True

    def _loads(self) -> bool:
        return isinstance(self._operands[0], Register)

    def _same_register(self, first: int, second: int) -> bool:
        operand = self._operands[second]
        return isinstance(operand, Register) and operand == self._operands[first]

    def _size(self, number: int) -> int:
        operand = self._operands[number]
        return 8 if isinstance(operand, int) else operand.size

    def _place(self, number: int) -> tuple[Operand, int]:
        """The memory operand as a base and an offset."""
        memory = self._operands[number]
        if not isinstance(memory, Memory) or memory.is_thread_local:
            return UNKNOWN, 0
        if memory.scaled is None:
            return memory.base or 0, memory.offset
        self.steps.append(Compute("place", "mul", memory.scaled, memory.scale))
        self.steps.append(Compute("place", "add", "place", memory.base or 0))
        return "place", memory.offset

    def _read(self, number: int) -> Operand:
        operand = self._operands[number]
        if isinstance(operand, int):
            return operand
        if isinstance(operand, Memory):
            self.steps.append(Load(f"operand{number}", *self._place(number), operand.size))
        elif operand.is_high_byte or operand.size > 8:
            return UNKNOWN
        elif operand.size == 8:
            return operand.name
        else:
            self.steps.append(move(f"operand{number}", operand.name, operand.size))
        return f"operand{number}"

    def _read_lanes(self, number: int) -> list[Operand]:
        operand, size = self._operands[number], self._size(number)
        if size <= 8:
            return [self._read(number)]
        if isinstance(operand, Register):
            return [*_lanes(operand.name, size)]
        base, offset = self._place(number)
        lanes = _lanes("loaded", size)
        self.steps += (Load(lane, base, offset + 8 * n, 8) for n, lane in enumerate(lanes))
        return [*lanes]

    def _write(self, value: Operand) -> None:
        destination, size = self._operands[0], self._size(0)
        if not isinstance(destination, Register):
            self.steps.append(Store(value, *self._place(0), size))
        elif destination.is_high_byte:
            self.steps.append(Forget(destination.name))
        elif size < 4:
            self.steps.append(Compute("part", "add", value, 0, size))
            self.steps.append(Compute(destination.name, f"insert{size}", destination.name, "part"))
        else:
            self.steps.append(move(destination.name, value, size))


def _lanes(register: str, size: int) -> list[str]:
    return [f"{register}.{lane}" for lane in range(size // 8)]
