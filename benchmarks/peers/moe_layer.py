"""One MoE layer's weights, in each contender's own format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from torch import Tensor
from torch.nn.functional import pad

from archwheel.ops import Mxfp4Experts

_Converted = TypeVar("_Converted")
_BLOCK = 32

ALPHA = 1.702
LIMIT = 7.0


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Projection(NamedTuple):
    codes: Tensor  # uint8 [experts, rows, columns / 2]
    scales: Tensor  # uint8 [experts, rows, columns / 32]
    bias: Tensor  # [experts, rows]

    @property
    def rows(self) -> int:
        return self.codes.shape[1]

    @property
    def columns(self) -> int:
        return self.codes.shape[2] * 2

    def padded(self, rows: int, columns: int) -> "Projection":
        more_rows, more_columns = rows - self.rows, columns - self.columns
        return Projection(
            pad(self.codes, (0, more_columns // 2, 0, more_rows)),
            pad(self.scales, (0, more_columns // _BLOCK, 0, more_rows)),
            pad(self.bias, (0, more_rows)),
        )


@dataclass
class Layer:
    checkpoint: tuple[Tensor, ...]
    experts: Mxfp4Experts
    _converted: dict[object, Any] = field(default_factory=dict)

    @property
    def projections(self) -> tuple[Projection, Projection]:
        gate_up, down = self.checkpoint[:3], self.checkpoint[3:]
        return (
            Projection(gate_up[0].flatten(2), *gate_up[1:]),
            Projection(down[0].flatten(2), *down[1:]),
        )

    def padded(self, hidden: int, intermediate: int) -> tuple[Projection, Projection]:
        gate_up, down = self.projections
        return gate_up.padded(2 * intermediate, hidden), down.padded(hidden, intermediate)

    def converted(self, convert: Callable[["Layer"], _Converted]) -> _Converted:
        if convert not in self._converted:
            self._converted[convert] = convert(self)
        return self._converted[convert]  # type: ignore[no-any-return]
