"""What a verification found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary.host import Version
from archwheel.formats.manifest import Manifest
from archwheel.verify.document import render_json
from archwheel.verify.status import Judgement, Status
from archwheel.verify.verdict import Verdict, worst_verdict

TargetSource = Literal["asked", "manifest", "local", "none"]


@dataclass(frozen=True)
class Problem:
    """One reason for a verdict other than `runs`. docs/verify.md lists the codes."""

    code: str
    message: str
    op: str | None = None
    kernel: str | None = None
    sm: Sm | None = None
    library: str | None = None
    input: str | None = None
    # The status of the op or the library, if that is the problem.
    status: Status | None = None
    waived_by: Literal["ignore", "baseline"] | None = None
    verdict: Verdict = Verdict.GAP
    # The libraries that this one cause stops whole. Their ops get no problems of their own.
    covers: tuple[str, ...] = ()
    # The cause in a few words, where the code alone does not tell it.
    gist: str = ""

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.covers or ((self.library,) if self.library else ())


@dataclass(frozen=True)
class Row:
    """An op, a kernel or a library, on each target of its input."""

    name: str
    library: str
    input: str
    verdicts: Mapping[Sm, Judgement]
    # The problem's code, where there is one that says more than the status.
    codes: Mapping[Sm, str] = field(default_factory=dict, kw_only=True)

    @property
    def status(self) -> dict[Sm, Status]:
        return {sm: verdict.status for sm, verdict in self.verdicts.items()}


@dataclass(frozen=True)
class OpRow(Row):
    kernel_count: int


@dataclass(frozen=True)
class LibraryRow(Row):
    kernel_count: int
    # No op is known to launch its kernels, so the library itself passes or fails.
    judged_by_kernels: bool
    image_bytes: Mapping[Image, int]
    cpu: str | None
    cudart: str | None
    glibc: Version | None
    min_driver: int | None

    @property
    def path(self) -> str:
        return self.library


@dataclass(frozen=True)
class InputSummary:
    """What all of an input's libraries need, with or without device code."""

    name: str
    targets: tuple[Sm, ...]
    cpus: tuple[str, ...]
    cudart: tuple[str, ...]
    glibc: Version | None
    # The unpacked bytes that a slice for each target would drop.
    slicing_saves: Mapping[Sm, int] = field(default_factory=dict)


@dataclass(frozen=True)
class DistributionRow:
    """A distribution, or the files of an input that belong to none."""

    name: str
    version: str
    input: str
    targets: tuple[Sm, ...]
    has_device_code: bool
    # Its problems and doubts, waived or not.
    causes: tuple[Problem, ...]

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".rstrip()

    @property
    def verdicts(self) -> dict[Sm, Verdict]:
        return {
            sm: worst_verdict(each.verdict for each in self.causes_on(sm)) for sm in self.targets
        }

    def causes_on(self, sm: Sm) -> list[Problem]:
        """A problem that names no target holds for them all."""
        return [each for each in self.causes if each.sm == sm or each.sm not in self.targets]


@dataclass
class Report:
    targets: tuple[Sm, ...]
    target_source: TargetSource
    driver: int | None = None
    ops_traced: bool = True
    inputs: list[InputSummary] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    waived: list[Problem] = field(default_factory=list)
    ops: list[OpRow] = field(default_factory=list)
    libraries: list[LibraryRow] = field(default_factory=list)
    kernels: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # `problems` has the gaps and what is broken, whatever `fail_on` is.
    doubts: list[Problem] = field(default_factory=list)
    distributions: list[DistributionRow] = field(default_factory=list)
    fail_on: Verdict = Verdict.GAP
    # The card that stands for each target in words, where one does.
    cards: dict[Sm, str] = field(default_factory=dict)

    @property
    def verdicts(self) -> dict[Sm, Verdict]:
        """The worst of the distributions' verdicts. Waivers change `ok`, and never these."""
        each = [row.verdicts for row in self.distributions]
        return {
            sm: worst_verdict(verdicts[sm] for verdicts in each if sm in verdicts)
            for sm in self.targets
            if self.target_source != "none"
        }

    @property
    def failures(self) -> list[Problem]:
        return [each for each in self.problems + self.doubts if each.verdict.fails(self.fail_on)]

    @property
    def ok(self) -> bool | None:
        """None if there was no target to judge, and nothing that would fail on any."""
        if self.failures:
            return False
        return None if self.target_source == "none" else True

    def to_json(self, kernels: bool = False) -> str:
        return render_json(self, kernels=kernels)
