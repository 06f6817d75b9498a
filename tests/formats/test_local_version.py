import pytest
from packaging.specifiers import SpecifierSet

from archwheel.formats.local_version import LocalVersion, slice_name, sliced_version, torch_label


@pytest.mark.parametrize(
    ("local", "parts"),
    [
        ("sm86", LocalVersion("", "sm86")),
        ("cu130.fat", LocalVersion("cu130", "fat")),
        ("cu130.torch211.sm86", LocalVersion("cu130", "sm86", torch="211")),
        ("cu130.sm86.sm90a.ptx86.x1f", LocalVersion("cu130", "sm86.sm90a.ptx86", "1f")),
        ("git1.2.cu128.sm120f", LocalVersion("cu128", "sm120f", upstream="git1.2")),
        ("cu12torch2.8.sm80.sm86", LocalVersion("", "sm80.sm86", upstream="cu12torch2.8")),
    ],
)
def test_a_local_version_reads_back(local, parts):
    assert LocalVersion.parse(f"1.0+{local}") == parts
    assert str(parts) == local
    assert slice_name(parts.images) == parts.slice.replace("fat", "")


@pytest.mark.parametrize("version", ["1.0", "1.0+cu130", "1.0+cpu", "1.0+sm86.dirty", "1.0+asm86"])
def test_a_version_that_names_no_gpu(version):
    assert LocalVersion.parse(version) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("0.17.0", "0.17.0+sm86"),
        ("2.11.0+cu130", "2.11.0+cu130.sm86"),
        ("0.2.0+cu130.fat", "0.2.0+cu130.sm86"),
        ("1.6.3+cu130.torch211.sm86.sm90.x1f", "1.6.3+cu130.torch211.sm86.x1f"),
    ],
)
def test_a_slice_keeps_the_rest_of_the_version(before, after):
    assert sliced_version(before, "sm86") == after
    assert after in SpecifierSet(f"=={before.partition('+')[0]}")


def test_the_torch_label():
    assert torch_label("2.11.0a0+git1a2b") == "211"
