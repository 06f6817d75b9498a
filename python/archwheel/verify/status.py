"""The statuses of kernels and ops, and how the first add up to the second."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    """From worst to best."""

    UNKNOWN = "unknown"
    MISSING = "missing"
    STUB = "stub"
    PARTIAL = "partial"
    ABSENT = "absent"
    FALLBACK = "fallback"
    PTX = "ptx"
    NATIVE = "native"
    HOST = "host"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def is_gap(self) -> bool:
        return self in (Status.UNKNOWN, Status.MISSING, Status.STUB)

    @property
    def is_dead(self) -> bool:
        return self in (Status.MISSING, Status.STUB)

    @property
    def is_remarkable(self) -> bool:
        return self not in (Status.NATIVE, Status.HOST)


_RANKS = {status: rank for rank, status in enumerate(Status)}

MEANINGS = {
    Status.UNKNOWN: "could not be read or traced",
    Status.MISSING: "no code for this GPU",
    Status.STUB: "its code for this GPU does nothing",
    Status.PARTIAL: "some of its kernels run; host code picks among them",
    Status.ABSENT: "not an op on this GPU, as its project declares",
    Status.FALLBACK: "no kernel, as declared at build time",
    Status.PTX: "compiled by the driver on first use",
    Status.NATIVE: "machine code for this GPU",
    Status.HOST: "launches no kernel of its own",
}


class Judgement(NamedTuple):
    """One thing on one SM. For an op or a library, `kernel` is one that the reason is true of."""

    status: Status
    reason: str = ""
    kernel: str | None = None


# Its name in 0.1.0.
Verdict = Judgement


def worst(verdicts: Iterable[Judgement]) -> Judgement:
    return min(verdicts, key=lambda verdict: verdict.status.rank)


def best(verdicts: Iterable[Judgement]) -> Judgement:
    return max(verdicts, key=lambda verdict: verdict.status.rank)


def combine(kernels: Mapping[str, Judgement]) -> Judgement:
    """The judgement of an op or a library, from those of its kernels."""
    if not kernels:
        return Judgement(Status.HOST)
    lowest = worst(kernels.values()).status
    if lowest is Status.NATIVE:
        return Judgement(lowest)
    gaps = sum(verdict.status.is_gap for verdict in kernels.values())
    is_partial = lowest.is_dead and gaps < len(kernels)
    alike = Counter(
        each
        for each in kernels.values()
        if each.status is lowest or (is_partial and each.status.is_dead)
    )
    typical = max(sorted(alike), key=alike.__getitem__)
    example = min(name for name, verdict in kernels.items() if verdict == typical)
    if not is_partial:
        return Judgement(lowest, typical.reason, example)
    reason = f"{gaps:,} of {len(kernels):,} kernels cannot run; typically, {typical.reason}"
    return Judgement(Status.PARTIAL, reason, example)
