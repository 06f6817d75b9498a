"""Slices of published wheels, judged by the whole verifier."""

import zipfile

import pytest

from archwheel.arch.parse import parse_arch_list
from archwheel.slicing import slice_wheel
from archwheel.verify import verify_paths


def statuses(wheel, targets):
    report = verify_paths([wheel], targets)
    rows = {(row.library, row.name): row.status for row in [*report.ops, *report.libraries]}
    assert rows
    return rows, report.verdicts


def unpacked_size(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sum(member.file_size for member in archive.infolist())


def checked_slice(wheel, arch, folder):
    (result,) = slice_wheel(wheel, parse_arch_list(arch), folder)
    targets = result.manifest.targets
    assert statuses(result.path, targets) == statuses(wheel, targets)
    assert unpacked_size(result.path) < unpacked_size(wheel)
    return result


def test_vllm_for_one_gpu(public_wheel, tmp_path):
    wheel = public_wheel("vllm==0.17.0")
    result = checked_slice(wheel, "8.6", tmp_path)
    assert result.path.stat().st_size <= 0.40 * wheel.stat().st_size
    assert unpacked_size(result.path) <= 0.55 * unpacked_size(wheel)
    stack = result.manifest.stack
    assert (stack.cuda, stack.torch_specifier) == ("12.9", ">=2.10.0,<2.10.1")


@pytest.mark.parametrize(
    ("requirement", "cpu", "arch", "cuda", "driver"),
    [
        ("xformers==0.0.32.post2", "x86_64", "12.0", "12.8", 570),
        ("bitsandbytes==0.46.1", "aarch64", "9.0", "", 450),
    ],
)
def test_other_wheels(public_wheel, tmp_path, requirement, cpu, arch, cuda, driver):
    manifest = checked_slice(public_wheel(requirement, cpu), arch, tmp_path).manifest
    assert (manifest.stack.cuda, manifest.min_driver) == (cuda, driver)
