"""Arithmetic and comparisons on values that may be unknown."""

import operator
from collections.abc import Callable, Mapping

from archwheel.binary.trace.evaluate.memory import Value
from archwheel.binary.trace.steps import FLAGS


def _signed(value: int, bits: int) -> int:
    sign = 1 << max(bits - 1, 0)
    return ((value & (2 * sign - 1)) ^ sign) - sign


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda value, count: value << (count & 63),
    "shr": lambda value, count: value >> (count & 63),
    # Sizes and counts, which are not negative.
    "div": lambda value, divisor: value // (divisor or 1),
    "extend": _signed,
    "insert1": lambda whole, part: whole & ~0xFF | part,
    "insert2": lambda whole, part: whole & ~0xFFFF | part,
}
_UNSIGNED = {"eq": "eq", "ne": "ne", "lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def compute(operation: str, left: Value, right: Value, size: int) -> Value:
    if left is None and operation.startswith("insert"):
        left = 0  # compilers write a register's low byte when only that byte will be read
    if operation == "or" and right is not None and ~right % 2 ** (8 * size) == 0:
        left = 0  # the shortest way to write -1
    if left is None or right is None:
        return None
    if operation == "sar":
        result = _signed(left, 8 * size) >> (right & 63)
    else:
        result = _OPERATIONS[operation](left, right)
    return result & (1 << 8 * size) - 1


def condition_holds(
    condition: str, registers: Mapping[str, Value], tested: str | None = None
) -> bool | None:
    """Of a `Branch` or a `Select`. None if it is not known."""
    if tested:
        value = registers.get(tested)
        return None if value is None else (value == 0) == (condition == "zero")
    return judge(condition, *map(registers.get, (FLAGS, "compared", "width")))


def judge(condition: str, left: Value, right: Value, size: Value) -> bool | None:
    """Whether a condition holds after comparing two values."""
    if left is None or right is None or not size:
        return None
    bits = 8 * size
    if condition in _UNSIGNED:
        return bool(getattr(operator, _UNSIGNED[condition])(left % 2**bits, right % 2**bits))
    if condition in ("lt", "le", "gt", "ge"):
        return bool(getattr(operator, condition)(_signed(left, bits), _signed(right, bits)))
    if condition in ("mi", "pl"):
        return (_signed(left - right, bits) < 0) == (condition == "mi")
    return None
