"""The version and dependencies that pyproject.toml leaves open. scikit-build-core calls this."""

import tomllib
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from archwheel import __version__


class Flavour(NamedTuple):
    """How a wheel differs from the tools alone."""

    version: str = __version__
    min_torch: str | None = None


FLAVOUR: ContextVar[Flavour] = ContextVar("flavour")


def runtime_requirements() -> list[str]:
    """Build hooks run in the root of the source tree."""
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
    return list(project["dependency-groups"]["runtime"])


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    flavour = FLAVOUR.get(Flavour())
    torch = [f"torch>={flavour.min_torch}"] if flavour.min_torch else []
    return {"version": flavour.version, "dependencies": [*runtime_requirements(), *torch]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Without this, uv trusts the sdist's list and installs a compiled wheel with no torch."""
    return {"dependencies": True}
