"""Which ops of a wheel run on which GPUs, decided from the binary alone."""

from archwheel.verify.report.text import render_text
from archwheel.verify.results import Problem, Report
from archwheel.verify.run import require_verified, verify_paths
from archwheel.verify.status import Status
from archwheel.verify.verdict import FAIL_LEVELS, Verdict

__all__ = [
    "FAIL_LEVELS",
    "Problem",
    "Report",
    "Status",
    "Verdict",
    "render_text",
    "require_verified",
    "verify_paths",
]
