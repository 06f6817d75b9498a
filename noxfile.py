"""Each module of sessions/ defines the sessions of one area. `nox --list` shows them."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import nox

if sys.version_info < (3, 11):  # noqa: UP036
    raise SystemExit("archwheel needs Python 3.11 or later; run nox with a newer Python")

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]

_ROOT = Path(__file__).resolve().parent
sys.path[:0] = [str(_ROOT), str(_ROOT / "python")]
for _module in pkgutil.iter_modules([str(_ROOT / "sessions")]):
    import_module(f"sessions.{_module.name}")
