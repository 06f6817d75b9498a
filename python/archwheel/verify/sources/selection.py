"""The machine that requirements and lock files are resolved for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Selection:
    """By default, this Python on this CPU."""

    python: tuple[int, int] | None = None
    cpu: str | None = None
