"""What a verification found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary.host import Version
from archwheel.formats.manifest import Manifest
from archwheel.verify.status import Status, Verdict

TargetSource = Literal["asked", "manifest", "local", "none"]


@dataclass(frozen=True)
class Problem:
    """One reason to fail. docs/verify.md lists the codes."""

    code: str
    message: str
    op: str | None = None
    kernel: str | None = None
    sm: Sm | None = None
    library: str | None = None
    input: str | None = None
    # For a gap in an op's or a library's status. Only these can be waived.
    status: Status | None = None
    waived_by: Literal["ignore", "baseline"] | None = None


@dataclass(frozen=True)
class Row:
    """An op, a kernel or a library, on each target of its input."""

    name: str
    library: str
    input: str
    verdicts: Mapping[Sm, Verdict]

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

    @property
    def ok(self) -> bool | None:
        """None if there was no target to judge, and nothing that would fail on any."""
        if self.problems:
            return False
        return None if self.target_source == "none" else True

    def to_json(self, kernels: bool = False) -> str:
        from archwheel.verify.report.document import render_json

        return render_json(self, kernels=kernels)
