import json
from importlib.metadata import PathDistribution

import pytest

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import (
    BuiltOp,
    BuiltStack,
    BuiltVariant,
    Manifest,
    distribution_manifest,
    find_manifest,
)

AMPERE, HOPPER = Sm(8, 6), Sm(9, 0)
STACK = BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11", "2.12", classic_abi=True)
CLUSTER = BuiltVariant(
    "sm90", HOPPER, None, (Image(HOPPER, "a"),), {"_Z3sumv": 64}, "ab12",
    image_hashes={Image(HOPPER, "a"): "cd34"}, unchecked=("_Z3sumv",), entry="sum_sm90",
)  # fmt: skip
CUT = BuiltVariant("sm100", Sm(10, 0), Sm(10, 3), (), {"_Z4sum2v": 0})
TABLE = Manifest(
    "1.0+cu130.sm86.sm90a", "linux_x86_64", STACK, (AMPERE, HOPPER),
    {"sum": BuiltOp((CLUSTER,), absent=(AMPERE,), cut=(CUT,))},
    name="acme-kernels", package="acme.kernels", namespace="acme",
)  # fmt: skip
FOREIGN = Manifest(
    "1!2.0+sm86", "manylinux2014_x86_64.manylinux_2_17_x86_64", BuiltStack("", "", "", "", ""),
    (AMPERE,), {}, name="other", package="", namespace="",
    images=(Image(AMPERE, ptx=True),), min_driver=570,
)  # fmt: skip


@pytest.mark.parametrize("manifest", [TABLE, FOREIGN])
def test_a_manifest_reads_back_equal(manifest):
    assert Manifest.from_json(manifest.to_json()) == manifest


@pytest.mark.parametrize("key", [key for key in vars(STACK) if key != "classic_abi"])
def test_a_stack_field_that_is_not_text_is_named(key):
    document = json.loads(TABLE.to_json())
    document["stack"][key] = 13.0
    with pytest.raises(InputError, match=f"is damaged.*{key} is not text"):
        Manifest.from_json(json.dumps(document))


@pytest.mark.parametrize("key", ["name", "version", "platform", "package", "namespace"])
@pytest.mark.parametrize("text", ["../up", "a b", "$(x)", "<b>", "a\n"])
def test_text_that_reaches_names_and_commands_is_plain(key, text):
    document = json.loads(TABLE.to_json()) | {key: text}
    with pytest.raises(InputError, match=f"is damaged.*its {key} is"):
        Manifest.from_json(json.dumps(document))


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"has format 3.*upgrade archwheel"):
        Manifest.from_json('{"schema": 3}')


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        (["a-1.dist-info/archwheel.json", "a/x.so"], True),
        (["a/b/_native/manifest.json", "a/b/_native/libb.so"], True),
        (["a/_native/manifest.json", "a/_native/other.so"], False),
        (["a/vendored/b-1.dist-info/archwheel.json"], False),
    ],
)
def test_where_a_manifest_is_found(paths, found):
    assert find_manifest(paths) == (paths[0] if found else None)


def test_an_installed_distribution_gives_its_manifest(tmp_path):
    folder = tmp_path / "other-2.0.dist-info"
    folder.mkdir()
    assert distribution_manifest(PathDistribution(folder)) is None
    (folder / "archwheel.json").write_text(FOREIGN.to_json())
    (folder / "RECORD").write_text(f"{folder.name}/archwheel.json,,\n")
    assert distribution_manifest(PathDistribution(folder)) == FOREIGN
