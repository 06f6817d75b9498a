"""Just enough of SASS, SM 7.0 and later, to see whether a kernel does anything.

An instruction is 16 bytes. Its low 9 bits name the operation, the next 3 the form of its operands,
and the next 4 its predicate. The numbers were read from nvdisasm's listings of SM 7.5 to 12.1.
"""

from collections.abc import Callable, Iterator, Set

from archwheel.arch.sm import Sm
from archwheel.binary.body import DIAGNOSTIC_FUNCTIONS, Body, Habits, idle_body

INSTRUCTION_BYTES = 16

_STG, _EXIT, _BPT, _NANOSLEEP = 0x186, 0x14D, 0x15C, 0x15D
# The stores are ST, STG, and STG of 256 bits.
_LDG, _PLAIN_STORES = 0x181, frozenset({0x185, _STG, 0x17F})
_CALL_ABSOLUTE, _CALL_RELATIVE, _BSSY, _BRA = 0x143, 0x144, 0x145, 0x147
_CONTROL_FLOW = frozenset({0x118, *range(0x141, 0x160)})  # NOP; BSYNC to NANOSLEEP
# All but NOP, BSYNC, BSSY, YIELD, WARPSYNC, LEPC and BMOV (2).
_LEAVES_THE_PATH = _CONTROL_FLOW - {0x118, 0x141, 0x145, 0x146, 0x148, 0x14E, 0x155, 0x156}
# LD, LDG (2), LDGMC (2), LDGSTS, UTMALDG, and the prefetches CCTL, UTMAPF and UBLKPF.
_READS = frozenset({0x180, 0x181, 0x17E, 0x1A4, 0x1A5, 0x1AE, 0x1B4, 0x18F, 0x1B8, 0x1BC})
# Constant, local and shared memory, shuffles, fences and barriers.
_STAYS_ON_CHIP = frozenset(
    {0x182, 0x183, 0x184, 0x187, 0x188, 0x189, 0x18C, 0x18D, 0x192, 0x1A1, 0x1A7, 0x1AA}
    | {0x1AB, 0x1AC, 0x1AF, 0x1B0, 0x1B1, 0x1B2, 0x1B7, 0x1B9, 0x1BD}
)
# Any other operation of the memory unit counts as a write, so a new kind of store makes no stub.
_WRITES = frozenset(range(0x178, 0x1C0)) - _READS - _STAYS_ON_CHIP
# HMMA, IMMA, BMMA, DMMA, QMMA, OMMA, Hopper's *GMMA and Blackwell's UTC*MMA.
_TENSOR_CORE = frozenset({0x03C, 0x037, 0x03D, 0x03F, 0x07A, 0x07F, 0x1EA, *range(0x1F0, 0x1F4)})
_SPECIAL_REGISTER_READS = (0x005, 0x0CB, 0x119, 0x1C3)  # CS2R, CS2UR, S2R, S2UR
_CLOCKS = range(0x50, 0x54)  # SR_CLOCKLO to SR_GLOBALTIMERHI
_REGISTER_FORM = 1
_ALWAYS = 7
# A guard against the wrong architecture stands at the start of its kernel.
_OPENING_BYTES = 128 * INSTRUCTION_BYTES


class _Code:
    def __init__(self, code: bytes, sm: Sm) -> None:
        self.code = code[: len(code) - len(code) % INSTRUCTION_BYTES]
        self.sm = sm
        self._low_bytes = self.code[::INSTRUCTION_BYTES]

    def operations(self) -> set[int]:
        return {word & 0x1FF for word in set(memoryview(self.code).cast("H")[::8])}

    def find(self, operation: int) -> Iterator[int]:
        """The offset of each such instruction, last first, since results are stored at the end."""
        index = len(self._low_bytes)
        while (index := self._low_bytes.rfind(operation & 0xFF, 0, index)) >= 0:
            if self.code[index * INSTRUCTION_BYTES + 1] & 1 == operation >> 8:
                yield index * INSTRUCTION_BYTES

    def has(self, operation: int) -> bool:
        return next(self.find(operation), None) is not None

    def bits(self, offset: int, first: int, count: int, signed: bool = False) -> int:
        word = int.from_bytes(self.code[offset : offset + INSTRUCTION_BYTES], "little")
        value = word >> first & (1 << count) - 1
        return value - (value >> count - 1 << count) if signed else value

    def is_predicated(self, offset: int) -> bool:
        return self.bits(offset, 12, 4) != _ALWAYS

    def target(self, offset: int) -> int:
        """Of a BSSY, a BRA or a relative CALL."""
        if self.bits(offset, 0, 9) == _BSSY:
            words = self.bits(offset, 34, 30)
        else:
            words = self.bits(offset, 34, 48, signed=True)
            if self.sm.major >= 9:
                words = words << 8 | self.bits(offset, 16, 8)
        return offset + INSTRUCTION_BYTES + 4 * words


def classify(instructions: bytes, sm: Sm, callees: Callable[[], Set[str]]) -> Body:
    """`callees` names the functions outside these instructions that they call."""
    code = _Code(instructions, sm)
    if code.has(_STG):
        opening = _Code(instructions[:_OPENING_BYTES], sm)
        if opening.has(_BPT) or opening.has(_CALL_ABSOLUTE):
            called = callees()
            if called <= DIAGNOSTIC_FUNCTIONS and _ends_before_its_work(opening, called):
                return idle_body(watches=False, prints="vprintf" in called, traps=True)
        if not code.has(_BPT):
            return Body.WORKS
    operations = code.operations()
    called = callees() if _CALL_ABSOLUTE in operations else set()
    if "vprintf" in called and not operations & _TENSOR_CORE and _has_breakpoints_inline(code):
        return Body.GUTTED
    calls_out = _CALL_ABSOLUTE in operations and not (called and called <= DIAGNOSTIC_FUNCTIONS)
    if calls_out or operations & _WRITES or _calls_through_pointer(code):
        return Body.WORKS
    return idle_body(
        watches=bool(operations & _READS) or _NANOSLEEP in operations or _reads_clock(code),
        prints="vprintf" in called,
        traps=_BPT in operations or "__assertfail" in called,
    )


def habits(instructions: bytes, sm: Sm, callees: Callable[[], Set[str]]) -> Habits:
    code = _Code(instructions, sm)
    called = callees() if code.has(_CALL_ABSOLUTE) else set()
    return Habits(
        reads=code.has(_LDG)
        or not called <= DIAGNOSTIC_FUNCTIONS
        or not code.operations().isdisjoint(_READS | _WRITES - _PLAIN_STORES)
        or _calls_through_pointer(code),
        traps=code.has(_BPT) or "__assertfail" in called,
    )


def _ends_before_its_work(opening: _Code, called: Set[str]) -> bool:
    """Whether every path ends before any write. Compilers keep the code after an assertion."""
    pending, seen = [0], set()
    while pending:
        if (at := pending.pop()) in seen:
            continue
        seen.add(at)
        if not 0 <= at < len(opening.code):
            return False
        operation = opening.bits(at, 0, 9)
        is_call = operation == _CALL_ABSOLUTE and bool(called)
        if operation == _BPT or (is_call and "vprintf" not in called):
            if not opening.is_predicated(at):
                continue
        elif operation == _EXIT:
            if not opening.is_predicated(at) and opening.bits(at, 87, 4) == _ALWAYS:
                continue
        elif operation == _BRA:
            pending.append(opening.target(at))
        elif operation in _WRITES or (operation in _LEAVES_THE_PATH and not is_call):
            return False
        pending.append(at + INSTRUCTION_BYTES)
    return True


def _has_breakpoints_inline(code: _Code) -> bool:
    """Whether breakpoints stand amid straight-line code, each where an instruction was dropped.

    A failed check ends its block, so what follows its trap is a jump or the target of one.
    """
    targets = {code.target(at) for each in (_BSSY, _BRA, _CALL_RELATIVE) for at in code.find(each)}
    inline = [
        at
        for at in code.find(_BPT)
        if not code.is_predicated(at)
        and (following := at + INSTRUCTION_BYTES) not in targets
        and code.bits(following, 0, 9) not in _CONTROL_FLOW
    ]
    return len(inline) > 1


def _calls_through_pointer(code: _Code) -> bool:
    return any(code.bits(at, 9, 3) == _REGISTER_FORM for at in code.find(_CALL_RELATIVE))


def _reads_clock(code: _Code) -> bool:
    return any(
        code.bits(at, 72, 8) in _CLOCKS
        for operation in _SPECIAL_REGISTER_READS
        for at in code.find(operation)
    )
