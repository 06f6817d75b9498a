"""Builds of one library, of which a process loads only one."""

import re
from collections.abc import Iterable

_CUDA_VERSION = re.compile(r"(?<![a-z])(?:cuda|cu)[-_]?1\d(?:\.?\d)?(?!\d)", re.IGNORECASE)
_SM = re.compile(r"(?<![a-z])sm[-_]?\d{2,3}[af]?(?![a-z\d])", re.IGNORECASE)
_CPU = re.compile(r"(?<![a-z])(?:x86[-_]64|amd64|x64|aarch64|arm64|sbsa|ppc64le)(?![a-z\d])")


def build_key(path: str) -> str:
    """The same for paths that differ only in a CUDA version or an SM."""
    return _SM.sub("\0sm", _CUDA_VERSION.sub("\0cuda", path))


def without_cpu(path: str) -> str:
    return _CPU.sub("\0cpu", path)


def without_cuda(path: str) -> str:
    """The path of a default build, beside those that are named for a CUDA version."""
    return re.sub("[-_./]\0", "", _CUDA_VERSION.sub("\0", path))


def cuda_builds(paths: Iterable[str]) -> list[list[str]]:
    """The groups of paths that differ only in a CUDA version."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(_CUDA_VERSION.sub("\0", path), []).append(path)
    return [group for group in groups.values() if len(group) > 1]
