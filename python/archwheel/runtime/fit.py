"""The one rule for whether a wheel fits a torch, a driver and a system.

Dispatch, `install` and `doctor` all ask `misfit`. Wheels carry a copy of this file, so it imports
the standard library and nothing else.
"""

import re
from dataclasses import dataclass
from enum import StrEnum

_CLAUSE = re.compile(r"\s*(===|[=!~]=|[<>]=?)\s*(\S+)\s*")


class Misfit(StrEnum):
    """In the order of the checks."""

    CPU = "cpu"
    LIBC = "libc"
    PYTHON = "python"
    PYTHON_TAG = "python-tag"
    DRIVER = "driver"
    PTX = "ptx"
    CPU_TORCH = "cpu-torch"
    TORCH_RELEASE = "torch-release"
    TORCH_CUDA = "torch-cuda"


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a wheel asks for. What is left out asks nothing."""

    # The toolkit that compiled it, "13.0", or only its major version.
    cuda: str | None = None
    # A version specifier such as ">=2.11". Empty for any release; None if it does not use torch.
    torch: str | None = None
    min_driver: int | None = None
    cpu: str | None = None
    glibc: tuple[int, ...] | None = None
    python: str = ""
    # Its Python and ABI tags, such as "cp312-abi3".
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Host:
    """Where it would run. What is left out is not judged."""

    torch: str | None = None
    # torch.version.cuda, which is None in a build without CUDA.
    torch_cuda: str | None = None
    # The driver's branch, and the newest CUDA that it knows.
    driver: int | None = None
    driver_cuda: tuple[int, ...] | None = None
    cpu: str | None = None
    # Empty with another C library, such as musl.
    glibc: tuple[int, ...] | None = None
    python: str | None = None
    tags: frozenset[str] = frozenset()


def misfit(needs: Needs, host: Host, *, ptx: bool = False) -> Misfit | None:
    """The first need that is not met. `ptx` says that the GPU would get PTX and not a cubin."""
    return _system(needs, host) or _driver(needs, host, ptx) or _torch(needs, host)


def explain(cause: Misfit, needs: Needs, host: Host) -> str:
    """Continues a sentence whose subject is the wheel."""
    knows = f"knows CUDA {_dotted(host.driver_cuda)}"
    driver = f"driver {host.driver} {knows}" if host.driver else f"this driver {knows}"
    floor = f"driver {needs.min_driver} or later" if needs.min_driver else "a newer driver"
    return {
        Misfit.CPU: f"is for {needs.cpu}, and this CPU is {host.cpu}",
        Misfit.LIBC: (
            f"needs glibc {_dotted(needs.glibc)}, and this system has {_dotted(host.glibc)}"
            if host.glibc
            else "needs glibc, and this system has another C library"
        ),
        Misfit.PYTHON: f"needs Python {needs.python}, and this is {host.python}",
        Misfit.PYTHON_TAG: f"is for {', '.join(sorted(needs.tags))}, not Python {host.python}",
        Misfit.DRIVER: f"needs {floor} for CUDA {needs.cuda or 'code'}, and {driver}",
        Misfit.PTX: f"has only CUDA {needs.cuda} PTX for this GPU, and {driver}",
        Misfit.CPU_TORCH: f"needs CUDA, and torch {host.torch} was built without CUDA",
        Misfit.TORCH_RELEASE: f"needs torch {in_words(needs.torch or '')}, not {host.torch}",
        Misfit.TORCH_CUDA: (
            f"was built for CUDA {needs.cuda}, but torch {host.torch} uses CUDA {host.torch_cuda}"
        ),
    }[cause]


def admits(specifier: str, version: str) -> bool:
    """As PEP 440, but a nightly or a vendor's 2.11.0a0 is in every range that 2.11.0 is in."""
    clauses = (_CLAUSE.fullmatch(clause) for clause in specifier.split(",") if clause.strip())
    return all(clause and _holds(clause[1], clause[2], version) for clause in clauses)


def in_words(specifier: str) -> str:
    bounds = re.fullmatch(r">=([\d.]+)(?:,<([\d.]+))?", specifier)
    if bounds is None:
        return specifier
    first, below = bounds.groups()
    if below is None:
        return f"{first} or later"
    *head, last = numbers(first)
    return first if numbers(below) == (*head, last + 1) else f"{first} or later but before {below}"


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (2, 11, 0) of 2.11.0a0+git1a2b."""
    release = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, release[0].split("."))) if release else ()


def _system(needs: Needs, host: Host) -> Misfit | None:
    if needs.cpu and host.cpu and needs.cpu != host.cpu:
        return Misfit.CPU
    if needs.cpu and host.glibc is not None and host.glibc < (needs.glibc or (2,)):
        return Misfit.LIBC
    if host.python and not admits(needs.python, _dotted(numbers(host.python))):
        return Misfit.PYTHON
    if needs.tags and host.tags and not needs.tags & host.tags:
        return Misfit.PYTHON_TAG
    return None


def _driver(needs: Needs, host: Host, ptx: bool) -> Misfit | None:
    built, known = numbers(needs.cuda or "")[:2], host.driver_cuda
    # Before the branch, which a forward-compatibility package leaves as it is.
    if known is None or (built and known >= (*built, 99)[:2]):
        return None
    # Within one major version, a driver runs the cubins of later toolkits too.
    if known[:1] < built[:1] or (host.driver and host.driver < (needs.min_driver or 0)):
        return Misfit.DRIVER
    return Misfit.PTX if ptx and known < built else None


def _torch(needs: Needs, host: Host) -> Misfit | None:
    if needs.torch is None or host.torch is None:
        return None
    if host.torch_cuda is None:
        return Misfit.CPU_TORCH
    if not admits(needs.torch, host.torch):
        return Misfit.TORCH_RELEASE
    if needs.cuda and numbers(needs.cuda)[:1] != numbers(host.torch_cuda)[:1]:
        return Misfit.TORCH_CUDA
    return None


def _holds(operator: str, bound: str, version: str) -> bool:
    limit = numbers(bound)
    have, want = ((*each, 0, 0, 0, 0)[:4] for each in (numbers(version), limit))
    if operator == "===":
        return version == bound
    if operator in ("==", "!="):
        if bound.endswith(".*"):
            return (have[: len(limit)] == limit) == (operator == "==")
        named = version if "+" in bound else version.partition("+")[0]
        same = have == want and named.lstrip("0123456789.") == bound.lstrip("0123456789.")
        return same == (operator == "==")
    if operator == "~=":
        return have >= want and have[: len(limit) - 1] == limit[:-1]
    return {"<": have < want, "<=": have <= want, ">": have > want, ">=": have >= want}[operator]


def _dotted(version: tuple[int, ...] | None) -> str:
    return ".".join(map(str, version or ()))
