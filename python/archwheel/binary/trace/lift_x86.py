"""x86-64 instructions, decoded by iced, as steps."""

from collections.abc import Iterator
from functools import lru_cache

import iced_x86 as iced
from iced_x86 import Instruction, OpAccess, OpKind, Register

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


def _names(constants: object) -> dict[int, str]:
    return {value: name.lower() for name, value in vars(constants).items() if name.isupper()}


_MNEMONICS, _REGISTER_NAMES = _names(iced.Mnemonic), _names(Register)
# The name and size of each register, where al, eax and rax share a name.
_REGISTERS = {
    number: (_REGISTER_NAMES[info.full_register], info.size)
    for number in _REGISTER_NAMES
    if (info := iced.RegisterInfo(number))  # type: ignore[arg-type]
}
_HIGH_BYTES = {Register.AH, Register.BH, Register.CH, Register.DH}
_WRITES = {OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
_CONDITIONS = {"e": "eq", "ne": "ne", "b": "lo", "ae": "hs", "be": "ls", "a": "hi", "l": "lt"}
_CONDITIONS |= {"ge": "ge", "le": "le", "g": "gt", "s": "mi", "ns": "pl"}
_ARITHMETIC = {name: name for name in ("add", "sub", "and", "or", "xor", "shl", "shr", "sar")}
_ARITHMETIC |= {"imul": "mul", "inc": "add", "dec": "sub"}
_VECTOR_MOVES = {"movaps", "movups", "movapd", "movupd", "movdqa", "movdqu", "movdqa64", "movdqu64"}
_VECTOR_MOVES |= {"movdqu8"}
_INFO = iced.InstructionInfoFactory()


def lift(code: bytes, address: int) -> tuple[tuple[Step, ...], int]:
    """The steps of the instruction at the start of `code`, and the address after it."""
    instruction = iced.Decoder(64, code, ip=address).decode()
    is_anywhere_alike = instruction.flow_control == iced.FlowControl.NEXT and not (
        instruction.is_ip_rel_memory_operand or instruction.is_string_instruction
    )
    steps = _lift_bytes(code[: instruction.len]) if is_anywhere_alike else _lift(instruction)
    return steps, instruction.next_ip


@lru_cache(maxsize=1 << 14)
def _lift_bytes(code: bytes) -> tuple[Step, ...]:
    return _lift(iced.Decoder(64, code).decode())


def _lift(instruction: Instruction) -> tuple[Step, ...]:
    lifter = _Lifter(instruction)
    is_modelled = lifter.translate(_MNEMONICS[instruction.mnemonic])
    return tuple(lifter.steps if is_modelled else lifter.forget_results())


class _Lifter:
    def __init__(self, instruction: Instruction) -> None:
        self._instruction = instruction
        self.steps: list[Step] = []

    def translate(self, name: str) -> bool:
        steps, read, write = self.steps, self._read, self._write
        if name in ("mov", "movzx"):
            write(read(1))
        elif name == "lea":
            steps.append(Compute("value", "add", *self._place()))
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
        elif name == "cdqe":
            steps.append(Compute("rax", "extend", "rax", 32))
        elif name in _ARITHMETIC and (name != "imul" or self._instruction.op_count > 1):
            self._arithmetic(_ARITHMETIC[name])
        elif self._instruction.is_jcc_short_or_near:
            steps.append(Branch(_CONDITIONS.get(name[1:], ""), self._instruction.near_branch64))
        elif self._instruction.is_string_instruction and name[:4] in ("stos", "movs"):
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

    def forget_results(self) -> Iterator[Step]:
        self.steps = []
        instruction = self._instruction
        info = _INFO.info(instruction)
        writes_memory = instruction.op_count and instruction.op0_kind == OpKind.MEMORY
        if writes_memory and info.op0_access in _WRITES:
            base, offset = self._place()
            yield from self.steps
            yield Store(UNKNOWN, base, offset, self._size(0))
        for used in info.used_registers():
            if used.access in _WRITES:
                name, size = _REGISTERS[used.register]
                yield from map(Forget, _lanes(name, 32) if size >= 16 else [name])
        if instruction.rflags_modified:
            yield Forget(FLAGS)

    def _arithmetic(self, operation: str) -> None:
        count, size = self._instruction.op_count, self._size(0)
        left, right = self._read(count // 3), self._read(count - 1) if count > 1 else 1
        if left == right and operation in ("xor", "sub"):
            left = right = 0
        if operation == "sub":
            self.steps.append(Compare(left, right, size))
        self.steps.append(Compute("value", operation, left, right, size))
        if operation != "sub":
            self.steps.append(Compare("value", 0, size))
        self._write("value")

    def _fill_or_copy(self, copies: bool) -> None:
        instruction, size = self._instruction, self._size(0)
        once: list[Step] = [
            Load("value", "rsi", 0, size),
            Compute("rsi", "add", "rsi", size),
        ] * copies
        once += (
            Store("value" if copies else "rax", "rdi", 0, size),
            Compute("rdi", "add", "rdi", size),
        )
        if instruction.has_rep_prefix:
            done = Branch("zero", instruction.next_ip, "rcx")
            once = [done, *once, Compute("rcx", "sub", "rcx", 1), Jump(instruction.ip)]
        self.steps += once

    def _vector(self, name: str) -> bool:
        """Compilers copy strings and pairs of pointers through vector registers."""
        last = self._instruction.op_count - 1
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
        elif name == "pinsrq" and self._instruction.immediate8 == 1:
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
        if self._instruction.op0_kind == OpKind.MEMORY:
            base, offset = self._place()
            self.steps += (Store(copies[n], base, offset + 8 * n, 8) for n in range(size // 8))
        else:
            self.steps += map(move, _lanes(self._register(0), size), copies)
        return True

    def _loads(self) -> bool:
        return self._instruction.op0_kind == OpKind.REGISTER

    def _same_register(self, first: int, second: int) -> bool:
        is_register = self._instruction.op_kind(second) == OpKind.REGISTER
        return is_register and self._register(first) == self._register(second)

    def _register(self, operand: int) -> str:
        return _REGISTERS[self._instruction.op_register(operand)][0]

    def _size(self, operand: int) -> int:
        instruction = self._instruction
        if instruction.op_kind(operand) == OpKind.REGISTER:
            return _REGISTERS[instruction.op_register(operand)][1]
        return iced.MemorySizeExt.size(instruction.memory_size)

    def _place(self) -> tuple[Operand, int]:
        """The memory operand as a base and an offset."""
        instruction = self._instruction
        offset = instruction.memory_displacement
        if instruction.memory_segment in (Register.FS, Register.GS):
            return UNKNOWN, 0
        base: Operand = 0
        if instruction.memory_base not in (Register.NONE, Register.RIP):
            base = _REGISTERS[instruction.memory_base][0]
        if instruction.memory_index != Register.NONE:
            index = _REGISTERS[instruction.memory_index][0]
            self.steps.append(Compute("place", "mul", index, instruction.memory_index_scale))
            self.steps.append(Compute("place", "add", "place", base))
            base = "place"
        return base, offset

    def _read(self, operand: int) -> Operand:
        instruction = self._instruction
        kind = instruction.op_kind(operand)
        if kind == OpKind.REGISTER:
            register = instruction.op_register(operand)
            name, size = _REGISTERS[register]
            if size == 8:
                return name
            if register in _HIGH_BYTES or size > 8:
                return UNKNOWN
            self.steps.append(move(f"operand{operand}", name, size))
            return name if instruction.mnemonic == iced.Mnemonic.XOR else f"operand{operand}"
        if kind == OpKind.MEMORY:
            self.steps.append(Load(f"operand{operand}", *self._place(), self._size(operand)))
            return f"operand{operand}"
        if kind == OpKind.NEAR_BRANCH64:
            return instruction.near_branch64
        if OpKind.IMMEDIATE8 <= kind <= OpKind.IMMEDIATE32TO64:
            return instruction.immediate(operand)
        return UNKNOWN

    def _read_lanes(self, operand: int) -> list[Operand]:
        size = self._size(operand)
        if size <= 8:
            return [self._read(operand)]
        if self._instruction.op_kind(operand) == OpKind.REGISTER:
            return [*_lanes(self._register(operand), size)]
        base, offset = self._place()
        lanes = _lanes("loaded", size)
        self.steps += (Load(lane, base, offset + 8 * n, 8) for n, lane in enumerate(lanes))
        return [*lanes]

    def _write(self, value: Operand) -> None:
        size = self._size(0)
        if self._instruction.op0_kind != OpKind.REGISTER:
            self.steps.append(Store(value, *self._place(), size))
        elif self._instruction.op0_register in _HIGH_BYTES:
            self.steps.append(Forget(self._register(0)))
        elif size < 4:
            self.steps.append(Compute("part", "add", value, 0, size))
            self.steps.append(
                Compute(self._register(0), f"insert{size}", self._register(0), "part")
            )
        else:
            self.steps.append(move(self._register(0), value, size))


def _lanes(register: str, size: int) -> list[str]:
    return [f"{register}.{lane}" for lane in range(size // 8)]
