"""manifest-format-1.json is from the wheel that 0.1.0 built for 8.6+PTX."""

import json
from pathlib import Path

from archwheel.arch.parse import parse_arch_list
from archwheel.formats.manifest import BuiltStack, Manifest
from archwheel.slicing.table import cut_manifest

STORED = Path(__file__).with_name("manifest-format-1.json").read_bytes()


def holds(new, old):
    """Whether `new` has all of `old`, and perhaps more keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_format_1_opens_whole():
    manifest = Manifest.from_json(STORED)
    assert (manifest.name, manifest.package, manifest.namespace) == ("archwheel",) * 3
    assert manifest.stack == BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11")
    assert holds(json.loads(manifest.to_json()), json.loads(STORED) | {"schema": 2})


def test_a_slice_stays_in_the_format_that_its_own_loader_reads():
    manifest = cut_manifest(Manifest.from_json(STORED), parse_arch_list("8.6"))
    expected = json.loads(STORED)
    for op in expected["ops"].values():
        for variant in op["variants"]:
            variant["images"] = [each for each in variant["images"] if each == "sm_86"]
        op["variants"].sort(key=lambda variant: not variant["images"])
    written = json.loads(manifest.to_json_like(STORED))
    assert holds(written, expected) and written["stack"] == expected["stack"]
