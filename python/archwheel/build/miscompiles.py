"""Code that ptxas is known to get wrong without a word."""

from pathlib import Path

import numpy as np

from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.errors import GapError
from archwheel.verify.names import demangle

# LDGSTS, the instruction of cp.async, names one uniform register for its descriptor. In the form
# that adds that register to the shared address, the descriptor is the next one.
_OPCODE, _LDGSTS, _LDGSTS_WITH_OFFSET = 0xFFF, 0xFAE, 0xDAE
_HAS_DESCRIPTOR = 1 << 12  # in the upper 8 bytes, which start with the register
_MOST_NAMED = 5


def odd_descriptors(library: Path) -> list[tuple[str, str]]:
    """The image and function of each descriptor, a pair of registers, that starts at an odd one."""
    data = library.read_bytes()
    found = []
    for entry in (entry for fatbin in find_fatbins(Elf(data)) for entry in fatbin.entries):
        if entry.image.ptx or entry.opaque or entry.image.sm.major < 8:
            continue
        cubin = Elf(entry.payload(data))
        found += [
            (str(entry.image), section.name.removeprefix(".text."))
            for section in cubin.sections
            if section.name.startswith(".text.") and _has_odd_descriptor(cubin.contents(section))
        ]
    return found


def _has_odd_descriptor(code: bytes) -> bool:
    lower, upper = np.frombuffer(code, "<i8").reshape(-1, 2).T
    opcodes, is_odd = lower & _OPCODE, upper & 1 == 1
    wrong = np.where(is_odd, opcodes == _LDGSTS, opcodes == _LDGSTS_WITH_OFFSET)
    return bool((wrong & (upper & _HAS_DESCRIPTOR != 0)).any())


def refuse_miscompiled(library: Path) -> None:
    if found := odd_descriptors(library):
        lines = [f"  {image}: {demangle(function)}" for image, function in found[:_MOST_NAMED]]
        lines += [f"  and {len(found) - _MOST_NAMED} more"] * (len(found) > _MOST_NAMED)
        cause = "ptxas miscompiled cp.async into an illegal LDGSTS, with an odd desc[URn], in:"
        fix = "Drop L2::cache_hint from the copies there, or use CUDA 13.4 or later with --toolkit."
        raise GapError("\n".join([cause, *lines, fix]))
