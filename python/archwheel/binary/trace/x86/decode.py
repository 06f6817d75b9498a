"""One x86-64 instruction, decoded by Capstone.

A call into Capstone is slow, so each encoding is decoded once, with its offset left out.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import capstone.x86_const

from archwheel.binary.trace.x86.lengths import measure


class Register(NamedTuple):
    name: str  # al, eax and rax are all "rax"
    size: int
    is_high_byte: bool = False


class Memory(NamedTuple):
    """Relative to rip, it has no base and its offset is the address."""

    size: int
    offset: int
    base: str | None = None
    scaled: str | None = None  # the index register
    scale: int = 1
    is_thread_local: bool = False


class Instruction(NamedTuple):
    name: str
    operands: tuple[Register | Memory | int, ...]
    is_masked: bool = False


class Effects(NamedTuple):
    registers: tuple[Register, ...]
    writes_memory: bool  # its first operand
    changes_flags: bool


def _registers() -> dict[str, Register]:
    spellings = {f"r{x}x": (f"e{x}x", f"{x}x", f"{x}l") for x in "abcd"}
    spellings |= {f"r{x}": (f"e{x}", x, f"{x}l") for x in ("si", "di", "bp", "sp")}
    spellings |= {f"r{n}": (f"r{n}d", f"r{n}w", f"r{n}b") for n in range(8, 16)}
    table = {f"{x}h": Register(f"r{x}x", 1, is_high_byte=True) for x in "abcd"}
    for name, narrower in spellings.items():
        table |= {each: Register(name, 8 >> n) for n, each in enumerate((name, *narrower))}
    for size, letter in ((16, "x"), (32, "y"), (64, "z")):
        table |= {f"{letter}mm{n}": Register(f"zmm{n}", size) for n in range(32)}
    return table


_REGISTERS = _registers()
_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "tbyte": 10, "xword": 10}
_SIZES |= {"xmmword": 16, "ymmword": 32, "zmmword": 64}
_MEMORY = re.compile(r"(?:(\w+) )?(?:ptr )?(?:(\w+):)?\[(.*)\]")
_ALL_BITS = (1 << 64) - 1
_VECTOR_ESCAPES = b"\x62\xc4\xc5"
# Capstone's own account of what is written has holes, so the first operand counts but for these.
_ONLY_READS_FIRST = re.compile(
    r"bt$|v?u?comis|v?p?test|k(or)?test|prefetch|clflush|clwb|v?ldmxcsr|cmps[bwdq]$|scas|i?mul$"
    r"|f(?!n?st|ist|bstp|n?save|xsave)|v?pcmp[ei]str"
)
_WRITES_SECOND = ("xchg", "xadd", "mulx")
_UNACCOUNTED = re.compile(r"unknown|syscall|rdpkru|ktest|vp?gather")
_FLAG_CHANGES = sum(
    bit
    for name, bit in vars(capstone.x86_const).items()
    if re.match("X86_EFLAGS_(MODIFY|RESET|SET|UNDEFINED)", name)
)

_TEXT, _DETAIL = (capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64) for _ in range(2))
_DETAIL.detail = True


def split(code: bytes, address: int) -> tuple[bytes, int | None]:
    """The first instruction's encoding with its offset as zeros, and where that offset led."""
    length, offset = measure(code)
    if offset is None:
        return code[: length or 1], None
    end = length - offset.tail
    start = end - offset.width
    target = address + length + int.from_bytes(code[start:end], "little", signed=True)
    return code[:start] + bytes(offset.width) + code[end:length], target & _ALL_BITS


def decode(encoding: bytes, target: int | None) -> Instruction:
    """Of what `split` returns. Bytes that are no instruction have the name "invalid"."""
    name, operands, is_masked = instruction = _decode(encoding)
    if target is None:
        return instruction
    if not any(isinstance(each, Memory) for each in operands):
        return Instruction(name, (target,))
    placed = (Memory(each.size, target) if isinstance(each, Memory) else each for each in operands)
    return Instruction(name, tuple(placed), is_masked)


@lru_cache(maxsize=1 << 15)
def _decode(encoding: bytes) -> Instruction:
    for _, length, words, text in _TEXT.disasm_lite(encoding, 0, 1):
        if length == len(encoding):
            parts = text.split(", ") if text else []
            operands = tuple(_operand(part) for part in parts if not part.startswith("{"))
            return Instruction(words.split()[-1], operands, is_masked="{k" in text)
    # Vector extensions appear faster than Capstone learns them.
    is_vector = len(encoding) > 3 and encoding[0] in _VECTOR_ESCAPES
    return Instruction("unknown" if is_vector else "invalid", ())


def _operand(text: str) -> Register | Memory | int:
    if memory := _MEMORY.match(text):
        return _memory(_SIZES.get(memory[1], 0), memory[2], memory[3])
    if text[0] in "-0123456789":
        return int(text, 0) & _ALL_BITS
    return _register(text.partition(" ")[0])


def _register(name: str) -> Register:
    return _REGISTERS.get(name) or Register(name, 8)


def _memory(size: int, segment: str | None, terms: str) -> Memory:
    offset, base, index, scale = 0, None, None, 1
    for term in terms.replace(" - ", " + -").split(" + "):
        name, _, factor = term.partition("*")
        if term[0] in "-0123456789":
            offset = int(term, 0) & _ALL_BITS
        elif name == "riz":  # Capstone's word for no index
            continue
        elif base or factor:
            index, scale = _register(name).name, int(factor or 1)
        else:
            base = _register(name).name
    return Memory(size, offset, base, index, scale, segment in ("fs", "gs"))


@lru_cache(maxsize=1 << 12)
def effects(encoding: bytes) -> Effects:
    """What an instruction may change. It errs toward too much."""
    name, operands, _ = _decode(encoding)
    detail = next(_DETAIL.disasm(encoding, 0, 1), None)
    if detail is None or _UNACCOUNTED.match(name):
        everything = {each.name: each for each in _REGISTERS.values() if each.name != "rsp"}
        return Effects(tuple(everything.values()), writes_memory=False, changes_flags=True)
    names = [detail.reg_name(number) for number in detail.regs_access()[1]]
    names += ["rax"] * name.startswith("cmpxchg")
    count = 0 if _ONLY_READS_FIRST.match(name) else 2 if name in _WRITES_SECOND else 1
    written = [*operands[:count], *(_REGISTERS[each] for each in names if each in _REGISTERS)]
    flags = 0 if name.startswith("f") else detail.eflags  # x87 has flags of its own there.
    return Effects(
        tuple({each.name: each for each in written if isinstance(each, Register)}.values()),
        writes_memory=any(isinstance(each, Memory) for each in written),
        changes_flags="rflags" in names or bool(flags & _FLAG_CHANGES),
    )
