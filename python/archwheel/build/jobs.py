"""How many compilers this machine can run at once."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from archwheel.errors import InputError, is_disk_full

_GIB = 1 << 30
_BYTES_PER_JOB = 2 * _GIB
_KILLED = re.compile(r"\bKilled\b|signal:? 9\b|code=137|virtual memory exhausted|std::bad_alloc")


class Jobs(NamedTuple):
    number: int
    reason: str


def choose_jobs(system: Path = Path("/")) -> Jobs:
    """From MAX_JOBS, or else from the cores and free memory, within a container's limits."""
    if setting := os.environ.get("MAX_JOBS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"MAX_JOBS is {setting!r}; set it to 1 or more, or unset it")
        return Jobs(int(setting), "MAX_JOBS")
    cores = min(_core_limits(system))
    free = min(_memory_limits(system), default=cores * _BYTES_PER_JOB)
    number = max(1, min(cores, free // _BYTES_PER_JOB))
    return Jobs(number, f"{cores} cores, {free / _GIB:.0f} GiB free")


def exhausted(output: str, status: int, jobs: int) -> str | None:
    """What the machine ran out of, and the fix, if that is why a compile failed."""
    if status < 0 or _KILLED.search(output):
        fix = f"set MAX_JOBS={jobs // 2}" if jobs > 1 else "free some memory"
        return f"a compiler was killed, most likely for lack of memory; {fix}"
    if is_disk_full(output):
        return "the disk is full; free some space"
    return None


def _core_limits(system: Path) -> Iterator[int]:
    yield len(os.sched_getaffinity(0))
    for group in _cgroups(system):
        legacy = _numbers(group / "cpu/cpu.cfs_quota_us", group / "cpu/cpu.cfs_period_us")
        for quota in (_numbers(group / "cpu.max"), legacy):
            if len(quota) == 2:
                yield math.ceil(quota[0] / quota[1])


def _memory_limits(system: Path) -> Iterator[int]:
    if available := re.search(r"MemAvailable:\s*(\d+) kB", _read(system / "proc/meminfo")):
        yield int(available[1]) * 1024
    for group in _cgroups(system):
        for limit, statistics in (
            ("memory.max", "memory.stat"),
            ("memory/memory.limit_in_bytes", "memory/memory.stat"),
        ):
            # The page cache counts as use, but gives way.
            used = re.search(r"^(?:anon|total_rss) (\d+)", _read(group / statistics), re.MULTILINE)
            yield from (size - int(used[1] if used else 0) for size in _numbers(group / limit))


def _cgroups(system: Path) -> list[Path]:
    """This process's control group and those above it; each may set a limit."""
    own = re.search(r"^0::/(.*)", _read(system / "proc/self/cgroup"), re.MULTILINE)
    path = Path(own[1] if own else "")
    return [system / "sys/fs/cgroup" / each for each in (path, *path.parents)]


def _numbers(*paths: Path) -> list[int]:
    """Leaves out "max" and "-1", which mean no limit."""
    return [int(word) for path in paths for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
