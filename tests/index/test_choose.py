from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from archwheel.arch.parse import fat_sms
from archwheel.arch.sm import Sm, sm_table
from archwheel.index.choose import choose_wheel
from archwheel.index.machine import InstalledTorch, Machine, installed_torch
from archwheel.index.refusal import nothing_fits
from archwheel.index.selection import NothingFits, Request, select
from tests.index.wheels import entry_for

X86, ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"
CUDA_13 = [
    entry_for(f"1.0+cu130.{name}", platform)
    for name in ["fat", *(f"sm{sm.number}" for sm in fat_sms())]
    for platform in (X86, ARM)
]
CUDA_12 = [entry_for(f"1.0+cu128.{name}", X86) for name in ("fat", "sm86", "sm90")]
RELEASE = CUDA_13 + CUDA_12


def machine(sms, torch=None, **changes):
    installed = torch and InstalledTorch(Version(torch[0]), torch[1])
    gpus = tuple(map(Sm.from_dotted, sms.split()))
    return replace(Machine(gpus, "x86_64", (2, 36), "3.12.1", installed), **changes)


def chosen(entries, *arguments, **changes):
    wheel = choose_wheel(entries, machine(*arguments, **changes))
    return wheel and str(wheel.version)


def refusal(entries, *arguments, **changes):
    here = machine(*arguments, **changes)
    with pytest.raises(NothingFits) as raised:
        select(entries, Request([Requirement("archwheel")], here))
    return str(nothing_fits("file:///index/", raised.value, here, [], named=False))


@pytest.mark.parametrize(
    ("sms", "label"),
    [
        ("8.6", "sm86"),
        ("8.6 8.9", "sm86"),
        ("8.0 8.9", "sm80"),
        ("12.0 12.1", "sm120"),
        ("10.7", "sm103"),
        ("8.6 12.0", "fat"),
        ("11.0", "fat"),
        ("13.0", "fat"),
    ],
)
def test_takes_the_smallest_wheel_that_covers_every_gpu(sms, label):
    assert chosen(RELEASE, sms) == f"1.0+cu130.{label}"


def test_a_neighbours_slice_does_not_win_by_a_few_bytes():
    entries = [entry_for("1.0+cu130.sm80", X86, size=999_000), entry_for("1.0+cu130.sm86", X86)]
    assert chosen(entries, "8.6") == "1.0+cu130.sm86"


def test_native_code_beats_a_smaller_wheels_ptx():
    small = entry_for("1.0+cu130.sm86.ptx86", X86)
    assert chosen([small, entry_for("1.0+cu130.fat", X86)], "9.0") == "1.0+cu130.fat"
    assert chosen([small], "9.0") == "1.0+cu130.sm86.ptx86"


def test_an_a_image_serves_its_own_sm_alone():
    assert chosen([entry_for("1.0+cu130.sm120a", X86)], "12.1") is None


def test_takes_the_newest_release_that_fits():
    entries = [entry_for(v, X86) for v in ("1.9+cu130.sm86", "1.10+cu130.fat", "2.0+cu130.sm90")]
    assert chosen(entries, "8.6") == "1.10+cu130.fat"
    entries[1] = replace(entries[1], yanked="")
    assert chosen(entries, "8.6") == "1.9+cu130.sm86"


def test_follows_the_cpu():
    assert choose_wheel(RELEASE, machine("12.1", cpu="aarch64")).filename.endswith(
        f"sm121-py3-none-{ARM}.whl"
    )


@pytest.mark.parametrize(
    ("changes", "label"),
    [
        ({"driver": 570, "driver_cuda": (12, 8)}, "cu128"),
        ({"driver": 535, "driver_cuda": (12, 2)}, "cu128"),
        ({"driver": 535, "driver_cuda": (13, 0)}, "cu130"),  # a forward-compatibility package
        ({"torch": ("2.10.0", "12.8")}, "cu128"),
        ({"torch": ("2.16.0", "13.2")}, "cu130"),
        ({"torch": ("2.11.0a0+git1a2b", "13.0")}, "cu130"),
        ({"torch": ("2.17.0.dev20270101+cu132", "13.2")}, "cu130"),
    ],
)
def test_follows_the_driver_and_torch(changes, label):
    assert chosen(RELEASE, "8.6", **changes) == f"1.0+{label}.sm86"


@pytest.mark.parametrize(
    ("entries", "sms", "changes", "reason"),
    [
        ([], "8.6", {}, "it has no wheel with kernels"),
        (CUDA_12[1:], "8.6 9.0", {}, "cu128 has sm86, sm90, and none has code for every GPU"),
        (CUDA_12, "8.6", {"cpu": "aarch64"}, "is for x86_64, and this CPU is aarch64"),
        (CUDA_13, "8.6", {"glibc": (2, 17)}, "needs glibc 2.28, and this system has 2.17"),
        (CUDA_13, "8.6", {"glibc": None}, "another C library"),
        (CUDA_13, "8.6", {"python": "3.10.2"}, "needs Python >=3.11"),
        (CUDA_13, "8.6", {"driver": 570, "driver_cuda": (12, 8)}, "needs driver 580 or later"),
        (CUDA_12, "11.0", {"driver": 550, "driver_cuda": (12, 4)}, "only CUDA 12.8 PTX"),
        (CUDA_13, "8.6", {"torch": ("2.11.0+cu128", "12.8")}, "2.11.0+cu128 uses CUDA 12.8"),
        (CUDA_13, "8.6", {"torch": ("2.13.0+cpu", None)}, "2.13.0+cpu was built without CUDA"),
        ([replace(CUDA_12[1], yanked="hangs")], "8.6", {}, "was yanked (hangs)"),
    ],
)
def test_when_nothing_fits_it_says_why_and_how_to_build(entries, sms, changes, reason):
    message = refusal(entries, sms, **changes)
    assert reason in message
    assert "nox -s build -- --arch " in message


def test_the_build_command_suits_an_old_driver():
    message = refusal(CUDA_13, "8.6", ("2.11.0", "13.0"), driver=570, driver_cuda=(12, 8))
    assert "--arch 8.6 --stack cu128" in message
    assert "torch==2.10.0" in message


def test_a_gpu_with_no_kernel_is_told_so():
    message = refusal(RELEASE, "7.5")
    assert "No kernel exists for SM 7.5" in message
    assert "nox -s build -- --arch 7.5 --allow-fallback" in message


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from(RELEASE), max_size=8),
    st.sets(st.sampled_from(list(sm_table())), min_size=1, max_size=3),
)
def test_a_wheel_is_found_exactly_when_one_covers_in_any_order(entries, sms):
    def runs(entry):
        targets = entry.manifest.targets
        return entry.cpu == "x86_64" and all(
            (
                any(each.major == sm.major and each.minor <= sm.minor for each in targets)
                and not sm_table()[sm].jetson
            )
            or (entry.version.local.endswith("fat") and sm.major >= 9)
            for sm in sms
        )

    here = machine(" ".join(map(str, sms)))
    wheel = choose_wheel(entries, here)
    assert runs(wheel) if wheel else not any(map(runs, entries))
    assert wheel == choose_wheel(entries[::-1], here)


def test_reads_the_real_torch_as_it_describes_itself():
    import torch

    found = installed_torch()
    assert (found.version.public, found.cuda) == (
        Version(torch.__version__).public,
        torch.version.cuda,
    )
