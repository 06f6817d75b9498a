import os

import pytest

from archwheel.build.jobs import choose_jobs
from archwheel.errors import InputError

GIB = 1 << 30
PLENTY = {"proc/meminfo": f"MemAvailable: {500 * GIB // 1024} kB"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"proc/meminfo": f"MemFree: 1 kB\nMemAvailable: {9 * GIB // 1024} kB"}, 4),
        ({"proc/meminfo": "MemAvailable: 1000 kB"}, 1),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/memory.max": "max"}, 64),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/memory.max": str(16 * GIB),
                "sys/fs/cgroup/job/memory.stat": f"anon {4 * GIB}\nfile {11 * GIB}",
            },
            6,
        ),
        ({"sys/fs/cgroup/memory/memory.limit_in_bytes": str(4 * GIB)}, 2),
    ],
)
def test_jobs_fit_cores_and_memory(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in (PLENTY | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert choose_jobs(tmp_path).number == expected


def test_max_jobs_overrides(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", " 97 ")
    assert choose_jobs().number == 97
    for bad in ("0", "-1", "many"):
        monkeypatch.setenv("MAX_JOBS", bad)
        with pytest.raises(InputError, match="MAX_JOBS"):
            choose_jobs()
