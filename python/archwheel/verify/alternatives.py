"""Builds of one library, of which a process loads only one."""

import re
from collections.abc import Iterable

_CUDA_VERSION = re.compile(r"(?<![a-z])(?:cuda|cu)[-_]?1\d\.?\d?(?!\d)", re.IGNORECASE)
_SM = re.compile(r"(?<![a-z])sm[-_]?\d{2,3}[af]?(?![a-z\d])", re.IGNORECASE)


def build_key(path: str) -> str:
    """The same for paths that differ only in a CUDA version or an SM."""
    return _SM.sub("\0sm", _CUDA_VERSION.sub("\0cuda", path))


def cuda_builds(paths: Iterable[str]) -> list[list[str]]:
    """The groups of paths that differ only in a CUDA version."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(_CUDA_VERSION.sub("\0", path), []).append(path)
    return [group for group in groups.values() if len(group) > 1]
