"""What every op's benchmark has in common."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from torch import Tensor

Inputs = dict[str, Any]
Call = Callable[[], Tensor]

# Twenty times an H100's L2 cache, so that even data that it holds on to is a small share.
_BYTES_PER_CYCLE = 1e9
_MAX_COPIES = 48


@dataclass(frozen=True)
class Case:
    name: str
    # Interchangeable inputs that the timed calls rotate through.
    copies: list[Inputs]
    bytes_moved: int
    flops: int
    # Standard shapes make up the means; the others show that the speed is not tied to them.
    standard: bool = True


# Does a contender's one-off work for these inputs, and returns the call to time.
Contender = Callable[[Inputs], Call]


class NotCovered(Exception):
    """This contender has no kernel for this shape."""


@dataclass(frozen=True)
class Suite:
    op: str
    cases: Callable[[bool], Iterator[Case]]
    # Shapes drawn at random from what a server runs.
    sweep: Callable[[Random], Iterator[Case]]
    contenders: Mapping[str, Contender]


def op_arguments(inputs: Inputs) -> Inputs:
    """Without the layer, from which the MoE's peers make their own weights."""
    return {name: value for name, value in inputs.items() if name != "layer"}


def copies_needed(bytes_moved: int) -> int:
    return min(max(2, math.ceil(_BYTES_PER_CYCLE / bytes_moved)), _MAX_COPIES)
