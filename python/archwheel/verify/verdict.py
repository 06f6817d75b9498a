"""How bad it is: the one word for a distribution on a GPU."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """From best to worst."""

    RUNS = "runs"
    DOUBT = "doubt"
    GAP = "gap"
    BROKEN = "broken"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)

    def fails(self, fail_on: "Verdict") -> bool:
        return self.severity >= fail_on.severity


# The values of --fail-on.
FAIL_LEVELS = (Verdict.BROKEN, Verdict.GAP, Verdict.DOUBT)


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.RUNS)
