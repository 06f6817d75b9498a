"""Which arithmetic a call of mxfp4_moe gets. Pure: mxfp8.py acts on it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from archwheel.errors import InputError
from archwheel.runtime.support import Rejection, Support

MXFP8 = "mxfp8"
# As kernels.toml names it.
FEATURE = "mxfp8 activations"
# The integrations' setting.
VARIABLE = "ARCHWHEEL_MOE_ACTIVATIONS"

# A pair is one of a token's choices of expert. With fewer than this many for each expert, reading
# the weights bounds the call, and 8 bits would cost accuracy for nothing.
MIN_PAIRS_PER_EXPERT = {"sm90a": 192}
DEFAULT_MIN_PAIRS_PER_EXPERT = 32


def min_pairs_per_expert(variant: str | None) -> int:
    """None stands for the reference back end."""
    return MIN_PAIRS_PER_EXPERT.get(variant or "", DEFAULT_MIN_PAIRS_PER_EXPERT)


def check_activations(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() == MXFP8:
        return MXFP8
    raise InputError(f"`activations` must be None or {MXFP8!r}; got {value!r}")


@dataclass(frozen=True)
class Mxfp8Support(Support):
    """What serves the calls that allow MXFP8 activations."""

    # Why they all stay in 16 bits. None if large batches are quantised.
    obstacle: Rejection | None = None

    @classmethod
    def of(cls, choice: Support, forced: str | None) -> Self:
        """From the choice for a call in 16 bits."""
        fields: dict[str, Any] = {**vars(choice), "features": ()}
        if choice.backend == "reference" and (choice.sm is None or forced):
            return cls(**fields)
        if choice.backend != "cuda":
            cuda = choice.rejected[0]
            reason = f"only the cuda back end has them, and {cuda.reason}"
            return cls(**fields, obstacle=replace(cuda, reason=reason))
        feature = next(each for each in choice.features if each.name == FEATURE)
        if feature.rejection:
            return cls(**fields, obstacle=feature.rejection)
        return replace(cls(**fields), variant=feature.variant, image=feature.image)

    @property
    def activations(self) -> str | None:
        """What a large batch gets: "mxfp8", or None for 16 bits."""
        return None if self.obstacle else MXFP8

    @property
    def min_pairs_per_expert(self) -> int | None:
        return None if self.obstacle else min_pairs_per_expert(self.variant)

    def activations_for(self, tokens: int, top_k: int, experts: int) -> str | None:
        least = self.min_pairs_per_expert
        return MXFP8 if least is not None and tokens * top_k >= least * experts else None

    def __str__(self) -> str:
        if self.obstacle:
            return f"{super().__str__()}\n  16-bit activations, not {MXFP8}: {self.obstacle.advice}"
        rule = f"tokens * top_k >= {self.min_pairs_per_expert} * experts"
        return f"{super().__str__()}\n  {FEATURE} where {rule}, else 16-bit"
