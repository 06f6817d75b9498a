"""What selftest found, as text fit for a bug report and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.evidence import Run, format_runs, run_of
from archwheel.formats.manifest import Manifest

SCHEMA = 1

_SPEED_LINE = (
    "      {case:<18} {microseconds:8.1f} us, {bandwidth_share:4.0%} of the card's bandwidth, "
    "{rate_share:4.0%} of its rate"
)


@dataclass(frozen=True)
class Result:
    op: str
    # As `backend=` takes it: "cuda:sm80", "triton", or "cuda" where no variant can be loaded.
    backend: str
    # "pass"; "fail"; "missing" where the wheel ought to serve and cannot; else "unavailable".
    status: str
    image: Image | None = None
    cases: int = 0
    # The largest relative error, if every one was finite.
    error: float | None = None
    detail: str = ""
    # With --speed: `case`, `microseconds`, `bandwidth_share` and `rate_share` of each workload.
    speed: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class GpuReport:
    index: int
    name: str
    sm: Sm
    results: list[Result] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    versions: Mapping[str, str | None]
    manifest: Manifest | None
    gpus: list[GpuReport]

    @property
    def ok(self) -> bool:
        """Nothing failed or is missing, and every GPU ran something."""
        found = [{result.status for result in gpu.results} for gpu in self.gpus]
        return all("pass" in each and each <= {"pass", "unavailable"} for each in found)

    def to_json(self) -> str:
        document = {
            "schema": SCHEMA,
            "ok": self.ok,
            "versions": self.versions,
            "gpus": [
                {
                    "index": gpu.index,
                    "name": gpu.name,
                    "sm": str(gpu.sm),
                    "results": list(map(_result_document, gpu.results)),
                }
                for gpu in self.gpus
            ],
            # With this key, the report is also an evidence file for the support table.
            "runs": json.loads(format_runs(self._runs()))["runs"],
        }
        return json.dumps(document, indent=1)

    def to_text(self) -> str:
        lines = [f"{name:<10} {version or 'none'}" for name, version in self.versions.items()]
        for gpu in self.gpus:
            lines += ["", f"GPU {gpu.index}: {gpu.name}, SM {gpu.sm}"]
            width = max((len(result.backend) for result in gpu.results), default=0)
            for result in gpu.results:
                error = "" if result.error is None else f", worst error {result.error:.1e}"
                counts = f"{result.cases} cases{error}" if result.cases else ""
                row = f"  {result.op:<15} {result.backend:<{width}}  {result.image or ''!s:<11}"
                lines.append(f"{row} {result.status:<5} {counts}".rstrip())
                lines += [f"      {result.detail}"] if result.detail else []
                lines += [_SPEED_LINE.format(**row) for row in result.speed]
        statuses = [result.status for gpu in self.gpus for result in gpu.results]
        tally = ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
        return "\n".join([*lines, "", f"{'OK' if self.ok else 'NOT OK'}: {tally}"])

    def _runs(self) -> list[Run]:
        if self.manifest is None:
            return []
        return [
            run_of(self.manifest, result.op, variant.name, gpu.sm, gpu.name)
            for gpu in self.gpus
            for result in gpu.results
            if result.status == "pass" and result.image is not None
            for variant in self.manifest.ops[result.op].variants
            if result.backend == f"cuda:{variant.name}"
        ]


def _result_document(result: Result) -> dict[str, Any]:
    return asdict(result) | {"image": str(result.image) if result.image else None}
