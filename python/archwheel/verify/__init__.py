"""Which ops of a wheel run on which GPUs, decided from the binary alone."""

from archwheel.verify.report.text import render_text
from archwheel.verify.results import Problem, Report
from archwheel.verify.run import require_verified, verify_paths
from archwheel.verify.status import Status

__all__ = ["Problem", "Report", "Status", "render_text", "require_verified", "verify_paths"]
