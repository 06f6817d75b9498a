"""A table project's wheel: the manifest follows the cut."""

import zipfile

import pytest

from archwheel.arch.parse import parse_arch_list
from archwheel.errors import GapError
from archwheel.formats.manifest import MANIFEST_PATH, Manifest
from archwheel.slicing import slice_wheel
from archwheel.verify import require_verified


def test_each_slice_has_only_its_own_images(built_wheel, tmp_path):
    with zipfile.ZipFile(built_wheel) as wheel:
        whole = Manifest.from_json(wheel.read(MANIFEST_PATH))
    slices = slice_wheel(built_wheel, parse_arch_list("8.6;12.1"), tmp_path)
    for result, sm in zip(slices, whole.targets, strict=True):
        assert result.manifest.version == f"{whole.version.partition('+')[0]}+cu130.sm{sm.number}"
        report = require_verified(result.path)
        assert (report.targets, report.manifests) == ((sm,), [result.manifest])
        assert {image.sm for row in report.libraries for image in row.image_bytes} == {sm}
        for name, op in result.manifest.ops.items():
            before = whole.ops[name]
            assert [x.name for x in op.variants] == [x.name for x in before.variants_for(sm)]
            assert len(op.variants) + len(op.cut) == len(before.variants)
            assert all(set(each.image_hashes) <= set(each.images) for each in op.variants)
    assert any(op.cut for op in slices[0].manifest.ops.values())


def test_a_gpu_that_it_was_not_built_for(built_wheel, tmp_path):
    with pytest.raises(GapError, match=r"made for 8\.6, 12\.1 and not for 8\.9"):
        slice_wheel(built_wheel, parse_arch_list("8.9"), tmp_path)
