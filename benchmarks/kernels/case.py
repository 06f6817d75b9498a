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
# So much arithmetic takes three times as long as reading those bytes, wherever they lie.
_FLOPS_PER_CYCLE = 1e12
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
    name: str
    # The float32 results for these inputs. A contender has to be close to one of them.
    references: Callable[[Inputs], list[Tensor]]
    cases: Callable[[bool], Iterator[Case]]
    # A list holds a contender's settings, and the fastest on each case counts.
    contenders: Mapping[str, Contender | list[Contender]]
    # Shapes drawn at random from what a server runs.
    sweep: Callable[[Random], Iterator[Case]] | None = None

    def settings(self, name: str) -> list[Contender]:
        entry = self.contenders[name]
        return entry if isinstance(entry, list) else [entry]


def copies_needed(bytes_moved: int, flops: int) -> int:
    enough = min(_BYTES_PER_CYCLE / bytes_moved, _FLOPS_PER_CYCLE / flops, _MAX_COPIES)
    return max(2, math.ceil(enough))
