"""The answer to "what runs this op here?"."""

from dataclasses import dataclass
from enum import StrEnum

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.errors import GapError


class BackendError(GapError, RuntimeError):
    """No acceptable back end can serve a call."""


class FallbackWarning(UserWarning):
    """A GPU call is served by slower code than it asked for."""


class Cause(StrEnum):
    NOT_BUILT = "not-built"  # another wheel would serve
    NO_KERNEL = "no-kernel"  # no wheel would
    NOT_COVERED = "not-covered"  # this call's shape or dtype
    NOT_LOADED = "not-loaded"  # the library, against this torch and driver
    NO_TRITON = "no-triton"  # absent, broken, or too old for the GPU
    NOT_CUDA = "not-cuda"  # the tensors' device
    NOT_ASKED = "not-asked"  # the caller forced another back end
    DISPROVED = "disproved"  # a variant gave a wrong result on this GPU


@dataclass(frozen=True)
class Rejection:
    backend: str
    cause: Cause
    reason: str
    fix: str | None = None

    @property
    def advice(self) -> str:
        return self.reason + (f". Fix: {self.fix}" if self.fix else "")

    def __str__(self) -> str:
        return f"{self.backend}: {self.advice}"


@dataclass(frozen=True)
class Feature:
    """What only some of an op's variants can do: the one that does it here, or why none does."""

    name: str
    variant: str | None = None
    image: Image | None = None
    rejection: Rejection | None = None

    def __str__(self) -> str:
        if self.rejection:
            return f"no {self.name}: {self.rejection.advice}"
        return f"{self.name}: variant {self.variant}, {self.image}"


@dataclass(frozen=True)
class Support:
    op: str
    # None for a device that is not an NVIDIA GPU.
    sm: Sm | None
    # None if nothing serves: the op does not exist there, or a forced back end cannot.
    backend: str | None
    rejected: tuple[Rejection, ...] = ()
    # Set for the cuda back end.
    variant: str | None = None
    image: Image | None = None
    features: tuple[Feature, ...] = ()

    @property
    def reasons(self) -> str:
        """One indented line for each rejected back end, each led by a line break."""
        return "".join(f"\n  {rejection}" for rejection in self.rejected)

    def __str__(self) -> str:
        place = f" on SM {self.sm}" if self.sm else ""
        code = f" (variant {self.variant}, {self.image})" if self.variant else ""
        features = "".join(f"\n  {feature}" for feature in self.features)
        return f"{self.op}{place}: {self.backend or 'no back end'}{code}{self.reasons}{features}"
