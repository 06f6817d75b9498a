"""What a kernel's code does, as far as telling real work from a placeholder needs."""

import re
from enum import Enum
from typing import NamedTuple

DIAGNOSTIC_FUNCTIONS = frozenset({"vprintf", "__assertfail"})
# Empty kernels that CUB, moderngpu and cuBLAS add, only to ask about the image or the GPU.
_PROBE = re.compile(r"3cub.*11EmptyKernelIvE|4mgpu7dummy_k|\dnop(Hardware|Cluster)D\w+Ev$")
_PROBE_WORDS = ("EmptyKernel", "dummy_k", "nop")


class Body(Enum):
    """The values complete the sentence "the sm_86 code ..."."""

    WORKS = "writes its results"
    # A delay, a wait or a check of its input. Real work, unless another image of it writes.
    WATCHES = "writes nothing"
    CUT_SHORT = "writes nothing, though the same kernel does on other GPUs"
    EMPTY = "is empty"
    TRAP = "only traps"
    PRINTF = "only prints a message"
    # What CUTLASS leaves on the wrong architecture.
    GUTTED = "has traps in place of its tensor-core instructions"
    UNDECODED = "uses an instruction set older than SM 5.0, which is not decoded"

    @property
    def is_stub(self) -> bool:
        return self in (Body.CUT_SHORT, Body.EMPTY, Body.TRAP, Body.PRINTF, Body.GUTTED)


class Habits(NamedTuple):
    """Of a kernel that writes its results. They tell whether a part of it was compiled out."""

    reads: bool = True
    traps: bool = False
    # With a message that blames the GPU, or an assertion that can only fail.
    refuses: bool = False


def is_probe(kernel: str) -> bool:
    return any(map(kernel.__contains__, _PROBE_WORDS)) and bool(_PROBE.search(kernel[:1000]))


def idle_body(*, watches: bool, prints: bool, traps: bool) -> Body:
    """The body of a kernel that writes no global memory and calls nothing that could."""
    if watches:
        return Body.WATCHES
    return Body.PRINTF if prints else Body.TRAP if traps else Body.EMPTY
