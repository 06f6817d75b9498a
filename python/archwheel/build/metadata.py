"""archwheel's own version and dependencies, which its pyproject.toml leaves to this provider."""

from collections.abc import Mapping
from typing import Any

from archwheel import __version__
from archwheel.build.kit import checkout
from archwheel.project.table import read_toml


def runtime_requirements() -> list[str]:
    """Empty once archwheel is installed, since they came with it."""
    root = checkout()
    return list(read_toml(root / "pyproject.toml")["dependency-groups"]["runtime"]) if root else []


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": __version__, "dependencies": runtime_requirements()}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Without this, uv trusts the sdist's list and installs a compiled wheel with no torch."""
    return {"dependencies": True}
