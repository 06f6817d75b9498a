"""The one rule for a wheel against a torch, a driver and a system."""

import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from archwheel.runtime import fit
from archwheel.runtime.fit import Host, Misfit, Needs, admits, explain, misfit

WHEEL = Needs(
    cuda="12.8",
    torch=">=2.11",
    min_driver=550,
    cpu="x86_64",
    glibc=(2, 28),
    python=">=3.11",
    tags=frozenset({"cp312-cp312"}),
)
HOST = Host(
    torch="2.11.0+cu128",
    torch_cuda="12.8",
    driver=570,
    driver_cuda=(12, 8),
    cpu="x86_64",
    glibc=(2, 36),
    python="3.12.1",
    tags=frozenset({"cp312-cp312", "py3-none"}),
)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"torch": "2.11.0a0+git1a2b"},
        {"torch": "2.11.0.dev20260101+cu128"},
        {"torch_cuda": "12.6"},
        {"torch": None, "torch_cuda": None},
        {"driver": 550, "driver_cuda": (12, 4)},
        {"driver": 470},  # with a forward-compatibility package
        {"driver": None, "driver_cuda": None},
        {"python": "3.12.0rc1+"},
    ],
)
def test_no_false_alarm(changes):
    assert misfit(WHEEL, replace(HOST, **changes)) is None


@pytest.mark.parametrize(
    ("changes", "cause", "words"),
    [
        ({"cpu": "aarch64"}, Misfit.CPU, "is for x86_64, and this CPU is aarch64"),
        ({"glibc": (2, 17)}, Misfit.LIBC, "needs glibc 2.28, and this system has 2.17"),
        ({"glibc": ()}, Misfit.LIBC, "another C library"),
        ({"python": "3.10.2"}, Misfit.PYTHON, "needs Python >=3.11, and this is 3.10.2"),
        ({"tags": frozenset({"cp312-cp312t"})}, Misfit.PYTHON_TAG, "is for cp312-cp312"),
        ({"driver": 535, "driver_cuda": (12, 2)}, Misfit.DRIVER, "needs driver 550 or later"),
        ({"driver": None, "driver_cuda": (11, 8)}, Misfit.DRIVER, "this driver knows CUDA 11.8"),
        ({"driver": 550, "driver_cuda": (12, 4)}, Misfit.PTX, "only CUDA 12.8 PTX"),
        ({"torch_cuda": None}, Misfit.CPU_TORCH, "built without CUDA"),
        ({"torch": "2.9.1"}, Misfit.TORCH_RELEASE, "needs torch 2.11 or later, not 2.9.1"),
        ({"torch_cuda": "13.0"}, Misfit.TORCH_CUDA, "built for CUDA 12.8, but torch"),
    ],
)
def test_each_cause_has_its_words(changes, cause, words):
    host = replace(HOST, **changes)
    assert misfit(WHEEL, host, ptx=True) == cause
    assert words in explain(cause, WHEEL, host)


def test_a_wheel_that_does_not_use_torch_ignores_it():
    assert misfit(replace(WHEEL, torch=None), replace(HOST, torch_cuda=None)) is None


def test_with_only_the_major_version_of_cuda_the_driver_floor_decides():
    wheel = replace(WHEEL, cuda="12")
    assert misfit(wheel, replace(HOST, driver=535, driver_cuda=(12, 2))) == Misfit.DRIVER
    assert misfit(wheel, replace(HOST, driver=535, driver_cuda=(13, 0))) is None


def test_an_exact_pin_means_that_very_build():
    assert admits("==2.11.*", "2.11.0a0+git1a2b")
    assert not admits("==2.11.0", "2.11.0a0+git1a2b")
    assert not admits("==2.11.0+cu128", "2.11.0+cu130")
    assert not admits("soon", "2.11.0")


RELEASES = st.lists(st.sampled_from(["0", "2", "9", "11"]), min_size=2, max_size=3).map(".".join)
CLAUSES = st.one_of(
    st.tuples(st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "~="]), RELEASES),
    st.tuples(st.sampled_from(["==", "!="]), RELEASES, st.sampled_from([".*", "+cu130"])),
).map("".join)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(CLAUSES, max_size=2).map(",".join), RELEASES, st.sampled_from(["", "+cu130"]))
def test_on_releases_it_agrees_with_the_installers(specifier, release, local):
    assert admits(specifier, release + local) == SpecifierSet(specifier).contains(release + local)


def test_the_file_runs_alone():
    subprocess.run([sys.executable, "-I", "-S", fit.__file__], check=True)
