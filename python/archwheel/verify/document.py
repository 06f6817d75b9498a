"""The JSON report. report/schema.json describes it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm
from archwheel.verify.names import demangle
from archwheel.verify.verdict import Verdict

if TYPE_CHECKING:
    from archwheel.verify.results import InputSummary, LibraryRow, Problem, Report, Row

FORMAT_VERSION = 1


def render_json(report: Report, *, kernels: bool = False) -> str:
    document = {
        "schema": FORMAT_VERSION,
        "ok": report.ok,
        "fail_on": report.fail_on,
        "verdicts": _by_sm(report.verdicts),
        "distributions": [
            {
                "name": row.name,
                "version": row.version,
                "input": row.input,
                "device_code": row.has_device_code,
                "verdicts": _by_sm(row.verdicts),
            }
            for row in report.distributions
        ],
        "targets": [str(sm) for sm in report.targets],
        "targets_from": report.target_source,
        "driver": report.driver,
        "ops_traced": report.ops_traced,
        "inputs": [_input(each) for each in report.inputs],
        "problems": [_problem(each) for each in report.problems],
        "doubts": [_problem(each) for each in report.doubts],
        "waived": [{**_problem(each), "by": each.waived_by} for each in report.waived],
        "notes": report.notes,
        "ops": [
            {"name": op.name, **_row(op), "kernel_count": op.kernel_count} for op in report.ops
        ],
        "libraries": [_library(each) for each in report.libraries],
    }
    if kernels:
        document["kernels"] = [
            {"name": row.name, "demangled": demangle(row.name), **_row(row)}
            for row in report.kernels
        ]
    return json.dumps(document, indent=1) + "\n"


def json_schema() -> str:
    return files(__package__).joinpath("report/schema.json").read_text("utf-8")


def _by_sm(verdicts: Mapping[Sm, Verdict]) -> dict[str, Verdict]:
    return {str(sm): verdict for sm, verdict in verdicts.items()}


def _row(row: Row) -> dict[str, Any]:
    return {
        "library": row.library,
        "input": row.input,
        "status": {str(sm): each.status for sm, each in row.verdicts.items()},
        "reasons": {str(sm): each.reason for sm, each in row.verdicts.items() if each.reason},
    }


def _input(summary: InputSummary) -> dict[str, Any]:
    return {
        "name": summary.name,
        "targets": [str(sm) for sm in summary.targets],
        "cpus": summary.cpus,
        "cudart": summary.cudart,
        "glibc": dotted(summary.glibc) if summary.glibc else None,
        "slicing_saves": {str(sm): size for sm, size in summary.slicing_saves.items()},
    }


def _library(row: LibraryRow) -> dict[str, Any]:
    common = _row(row)
    return {
        "path": common.pop("library"),
        **common,
        "kernel_count": row.kernel_count,
        "judged_by_kernels": row.judged_by_kernels,
        "image_bytes": {str(image): size for image, size in row.image_bytes.items()},
        "cpu": row.cpu,
        "cudart": row.cudart,
        "glibc": dotted(row.glibc) if row.glibc else None,
        "min_driver": row.min_driver,
    }


def _problem(problem: Problem) -> dict[str, Any]:
    return {
        "code": problem.code,
        "op": problem.op,
        "kernel": problem.kernel,
        "sm": str(problem.sm) if problem.sm else None,
        "library": problem.library,
        "input": problem.input,
        "message": problem.message,
        "verdict": problem.verdict,
        "libraries": problem.libraries,
    }
