import pytest

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.build.source import SourceTree
from archwheel.build.support import (
    check_support_page,
    merge_evidence,
    support_page,
    write_support_page,
)
from archwheel.errors import GapError, InputError
from archwheel.formats.evidence import read_runs, record_runs
from archwheel.formats.manifest import BuiltOp, BuiltStack, BuiltVariant, Manifest

HOPPER = Sm(9, 0)


@pytest.fixture
def source(fresh_tree):
    return SourceTree(fresh_tree)


def record(source, path, images, gpu="NVIDIA H100"):
    """What the GPU suite does once probe's sm80 variant has passed on an H100."""
    digest = source.source_hash(source.ops["probe"])
    variant = BuiltVariant("sm80", Sm(8, 0), None, tuple(map(Image.from_name, images)), {}, digest)
    stack = BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11")
    manifest = Manifest("0.1.0", "linux_x86_64", stack, (), {"probe": BuiltOp((variant,))})
    record_runs(path, manifest, HOPPER, gpu, [("probe", "sm80")])
    return path


def probe_cell(source, sm):
    (row,) = (line for line in support_page(source).splitlines() if line.startswith(f"| {sm} "))
    return row.split(" | ")[3]


def test_two_runs_merge_and_claim_only_what_ran(source, tmp_path):
    native = record(source, tmp_path / "native.json", ["sm_90"])
    through_ptx = record(source, tmp_path / "ptx.json", ["sm_86", "compute_86"])
    merge_evidence(source, [native])
    merge_evidence(source, [through_ptx, through_ptx])
    assert len(read_runs(source.package / "evidence.json")) == 2
    assert probe_cell(source, "9.0") == "`sm90a` compiled<br>`sm80` run"
    assert probe_cell(source, "8.6") == "`sm80` run as PTX on 9.0"
    assert probe_cell(source, "8.9") == "`sm80` compiled"
    assert probe_cell(source, "10.7") == "`sm80` not compiled"
    assert probe_cell(source, "7.5") == "no kernel"


@pytest.mark.parametrize(
    ("name", "voids"),
    [
        ("csrc/probe/sm80.cu", True),
        ("csrc/probe/params.h", True),
        ("csrc/common/context.h", True),
        ("csrc/common/launch.cpp", True),
        ("cmake/flags.cmake", True),
        ("csrc/spare/sm80.cu", False),
    ],
)
def test_a_changed_source_loses_its_claim(source, tmp_path, name, voids):
    merge_evidence(source, [record(source, tmp_path / "run.json", ["sm_90"])])
    write_support_page(source)
    with (source.root / name).open("a") as file:
        file.write("\n")
    assert probe_cell(source, "9.0").endswith("compiled" if voids else "run")
    if voids:
        with pytest.raises(GapError, match="nox -s support"):
            check_support_page(source)
    else:
        check_support_page(source)


def test_the_hash_ignores_the_folder_and_line_endings(source):
    before = source.source_hash(source.ops["probe"])
    moved = SourceTree(source.root.rename(source.root.with_name("moved")))
    kernel = moved.csrc / "probe/sm80.cu"
    kernel.write_bytes(kernel.read_bytes().replace(b"\n", b"\r\n"))
    assert moved.source_hash(moved.ops["probe"]) == before


def test_a_card_name_stays_text(source, tmp_path):
    merge_evidence(source, [record(source, tmp_path / "run.json", ["sm_90"], "<b>|\n[x](y)")])
    assert "| &#60;b&#62;&#124;&#10;&#91;x&#93;&#40;y&#41; |" in support_page(source)


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 1, "runs": [{}]}', '{"schema": 2}'])
def test_a_bad_file_changes_nothing(source, tmp_path, text):
    stored = (source.package / "evidence.json").read_bytes()
    (tmp_path / "bad.json").write_text(text)
    good = record(source, tmp_path / "good.json", ["sm_90"])
    with pytest.raises(InputError, match=r"bad\.json"):
        merge_evidence(source, [good, tmp_path / "bad.json"])
    assert (source.package / "evidence.json").read_bytes() == stored
