"""A wheel's libraries against its own name and its declared requirements."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from archwheel.arch.parse import dotted
from archwheel.binary.host import Version
from archwheel.formats.platform_tag import LinuxTag
from archwheel.verify.loading import families
from archwheel.verify.loading.causes import Cause, Kind
from archwheel.verify.loading.linker import Loaded
from archwheel.verify.sources.distribution import Distribution

_NAMED_ABI = re.compile(r"cxx11\.?abi(true|false)?", re.IGNORECASE)
_NAMED_CUDA = re.compile(r"(?<![a-z])cu(?:da)?(1\d)")
_CUDART = re.compile(r"libcudart\.so\.(\d+)")
# CUDA 11 runs on nothing older, so a tag that promises older systems misleads nobody about them.
_OLDEST_GLIBC_WITH_CUDA = (2, 17)
# Every torch from 2.7 on has the C++11 ABI.
_TORCHES_WITH_OLD_ABI = [
    f"{major}.{minor}.{patch}"
    for major, minors in ((1, 14), (2, 7))
    for minor in range(minors)
    for patch in range(3)
]


def oldest_glibc(wheels: Iterable[Distribution]) -> Version:
    """The oldest on which all of them install, and CUDA runs."""
    promised = [
        min((tag.glibc or () for tag in wheel.linux_tags.values()), default=()) for wheel in wheels
    ]
    return max([_OLDEST_GLIBC_WITH_CUDA, *promised])


def broken_promises(
    library: Loaded, wheel: Distribution, alone: bool, glibc: Version = _OLDEST_GLIBC_WITH_CUDA
) -> Iterator[Cause]:
    """`alone` is false where the wheel has the same library for other Pythons or CUDA lines."""
    tags = [tag.split("-") for tag in wheel.tags if tag.count("-") == 2]
    yield from _platform(library, wheel.linux_tags, glibc)
    if alone:
        yield from _python(library, tags)
        yield from _cuda(library, wheel)
    yield from _abi(library, wheel)


def _platform(library: Loaded, tags: Mapping[str, LinuxTag], floor: Version) -> Iterator[Cause]:
    cpu, glibc = library.linkage.cpu, library.linkage.glibc
    if tags and all(tag.cpu != cpu for tag in tags.values()):
        yield Cause(Kind.NAMED_CPU, (cpu,), min(tags), library.name)
    elif promised := [(tag.glibc, name) for name, tag in tags.items() if tag.glibc]:
        oldest, name = min(promised)
        if glibc and glibc > max(oldest, floor):
            yield Cause(Kind.NAMED_GLIBC, (dotted(glibc),), name, library.name)


def _python(library: Loaded, tags: Sequence[Sequence[str]]) -> Iterator[Cause]:
    only = families.python_of(library.name)
    if only and library.linkage.is_extension:
        for python, abi, _ in tags:
            if (python if abi == "none" else abi).removesuffix("m") != f"cp{only}":
                yield Cause(Kind.NAMED_PYTHON, (only,), f"{python}-{abi}", library.name)
                return


def _cuda(library: Loaded, wheel: Distribution) -> Iterator[Cause]:
    needed = next(filter(None, map(_CUDART.match, library.linkage.needed)), None)
    runtimes = [
        name
        for each in wheel.requirements
        if (name := canonicalize_name(each.name)).startswith("nvidia-cuda-runtime")
    ]
    promises = [wheel.version.partition("+")[2], wheel.key, *runtimes * (len(runtimes) == 1)]
    for promise in promises:
        if needed and (line := _NAMED_CUDA.search(promise)) and line[1] != needed[1]:
            yield Cause(Kind.NAMED_CUDA, (needed[0],), promise, library.name)
            return


def _abi(library: Loaded, wheel: Distribution) -> Iterator[Cause]:
    abi, torch = families.cxx_abi(library.linkage), wheel.requirement("torch")
    if abi is None:
        return
    if named := _NAMED_ABI.search(wheel.version + (wheel.wheel_name or "")):
        is_old = (named[1] or "").lower() == "false"
        # A plain library may use either inside, and share no string with torch.
        if is_old != (abi == "old") and (
            families.is_module(library.linkage) or library.linkage.has_device_code
        ):
            yield Cause(Kind.NAMED_ABI, (abi,), named[0], library.name)
    elif abi == "old" and torch and families.links_torch(library.linkage):
        admitted = torch.specifier.filter(_TORCHES_WITH_OLD_ABI)
        if "+" not in str(torch.specifier) and not any(admitted):
            yield Cause(Kind.NAMED_ABI, (abi,), f"torch{torch.specifier}", library.name)
