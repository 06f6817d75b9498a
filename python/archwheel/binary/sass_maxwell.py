"""The same question for the SASS of SM 5.0 to 6.2, which CUDA 11 and 12 wheels still carry.

An instruction is 8 bytes with its operation in the top bits. Every fourth word is scheduling data.
"""

from collections.abc import Callable, Set

from archwheel.binary.body import DIAGNOSTIC_FUNCTIONS, Body, idle_body

# Ranges of an instruction's top 16 bits.
_WRITES = (
    range(0xEED8, 0xEEE0),  # STG
    range(0xA000, 0xC000),  # ST
    range(0xEBF8, 0xEC00),  # RED
    range(0xED00, 0xEE00),  # ATOM
    range(0xEEF0, 0xEF00),  # ATOM.CAS
    range(0xEA00, 0xEB00),  # SUATOM
    range(0xEB20, 0xEB60),  # SUST, SURED
)
_READS = (range(0xEEC8, 0xEED8), range(0x8000, 0xA000))  # LDG, LD
_ABSOLUTE_CALL, _BPT, _CS2R = 0xE220, 0xE3A0, 0x50C8


def classify(instructions: bytes, callees: Callable[[], Set[str]]) -> Body:
    halves = memoryview(instructions[: len(instructions) // 32 * 32]).cast("H")
    tops = {top for slot in (1, 2, 3) for top in halves[4 * slot + 3 :: 16]}
    called = callees() if _ABSOLUTE_CALL in tops else set()
    calls_out = _ABSOLUTE_CALL in tops and not (called and called <= DIAGNOSTIC_FUNCTIONS)
    if calls_out or any(top in kind for kind in _WRITES for top in tops):
        return Body.WORKS
    return idle_body(
        watches=_CS2R in tops or any(top in kind for kind in _READS for top in tops),
        prints="vprintf" in called,
        traps=_BPT in tops or "__assertfail" in called,
    )
