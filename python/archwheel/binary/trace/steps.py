"""The few steps into which instructions of either processor are translated.

Only what moves addresses and small constants about is kept. Anything else is a `Forget`.
"""

from typing import NamedTuple, TypeAlias

# A register's name or a constant. A vector register is a register for each 8 bytes.
Operand: TypeAlias = str | int


class Compute(NamedTuple):
    result: str
    operation: str
    left: Operand
    right: Operand
    size: int = 8


class Load(NamedTuple):
    result: str
    base: Operand
    offset: int
    size: int


class Store(NamedTuple):
    source: Operand
    base: Operand
    offset: int
    size: int


class Forget(NamedTuple):
    """`result` becomes unknown."""

    result: str
    sources: tuple[str, ...] = ()


class Compare(NamedTuple):
    left: Operand
    right: Operand
    size: int


class Select(NamedTuple):
    result: str
    # Conditions have their aarch64 names, and judge the last `Compare`.
    condition: str
    if_true: Operand
    if_false: Operand


class Branch(NamedTuple):
    # A condition's name, or "zero" or "nonzero" to judge `tested` instead.
    condition: str
    target: int
    tested: str | None = None


class Jump(NamedTuple):
    target: Operand


class Call(NamedTuple):
    target: Operand


class Return(NamedTuple):
    pass


class Trap(NamedTuple):
    pass


Step: TypeAlias = (
    Compute | Load | Store | Forget | Compare | Select | Branch | Jump | Call | Return | Trap
)

# A register that is never written, and one for the left side of the last comparison.
UNKNOWN, FLAGS = "unknown", "flags"


def move(result: str, source: Operand, size: int = 8) -> Compute:
    return Compute(result, "add", source, 0, size)


def result(step: Step) -> str | None:
    return step.result if isinstance(step, Compute | Load | Forget | Select) else None


def operands(step: Step) -> tuple[Operand, ...]:
    """What a step takes as data, other than to compare it."""
    match step:
        case Compute(_, _, left, right) | Select(_, _, left, right):
            return left, right
        case Store(source):
            return (source,)
        case Forget(_, sources):
            return sources
    return ()
