"""Evidence and the support page, on real builds of the toy tree."""

from dataclasses import replace

import pytest

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.build.support import (
    check_support_page,
    merge_evidence,
    support_page,
    write_support_page,
)
from archwheel.errors import GapError, InputError
from archwheel.formats.evidence import (
    add_runs,
    built_standing,
    format_runs,
    read_runs,
    record_runs,
    run_of,
)
from archwheel.project.reader import read_project
from tests.build.toy_tree import ROOT, archwheel, make_toy_tree, manifest_of

HOPPER = Sm(9, 0)
KERNEL = "csrc/probe/sm80.cu"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return make_toy_tree(tmp_path_factory.mktemp("support") / "tree")


@pytest.fixture(scope="module")
def manifest(tree):
    result = archwheel("build", tree, "--arch", "8.6+PTX;9.0", "--ops", "probe")
    assert result.returncode == 0, result.stderr
    return manifest_of(result.stdout.strip())


@pytest.fixture(scope="module")
def run_files(tree, manifest):
    """What the GPU suite writes on an H100, and on a later GPU that takes the PTX."""
    files = [tree.parent / "native.json", tree.parent / "ptx.json"]
    record_runs(files[0], manifest, HOPPER, "H100", [("probe", "sm80"), ("probe", "sm90a")])
    record_runs(files[1], manifest, Sm(10, 0), "B200", [("probe", "sm80")])
    return files


@pytest.fixture
def source(tree, run_files):
    source = read_project(tree)
    (tree / "python/archwheel/evidence.json").write_text(format_runs([]))
    merge_evidence(source, [*run_files, run_files[0]])
    write_support_page(source)
    return source


@pytest.fixture
def edit(tree):
    originals = {}

    def change(name, old, new):
        text = (tree / name).read_text()
        originals.setdefault(name, text)
        assert old in text
        (tree / name).write_text(text.replace(old, new))

    yield change
    for name, text in originals.items():
        (tree / name).write_text(text)


def probe_cell(source, sm):
    (row,) = (line for line in support_page(source).splitlines() if line.startswith(f"| {sm} "))
    return row.split(" | ")[3]


def test_runs_merge_and_claim_only_what_ran(source):
    assert len(read_runs(source.root / "python/archwheel/evidence.json")) == 3
    assert probe_cell(source, "9.0") == "`sm90a` run<br>`sm80` run"
    assert probe_cell(source, "8.6") == "`sm80` run as PTX on 10.0"
    assert probe_cell(source, "8.9") == "`sm80` compiled"
    assert probe_cell(source, "10.7") == "`sm80` not compiled"
    assert probe_cell(source, "7.5") == "no kernel"


def test_a_modelled_run_claims_no_more_and_lapses_with_the_source(source, manifest, edit, tmp_path):
    run = run_of(manifest, "probe", "sm80", HOPPER, "H100")
    add_runs(tmp_path / "model.json", [replace(run, image=Image(Sm(12, 0), "f"), image_hash="")])
    merge_evidence(source, [tmp_path / "model.json"])
    for sm in ("12.0", "12.1"):
        assert probe_cell(source, sm) == "`sm80` compiled, and modelled on 9.0"
    assert probe_cell(source, "10.0") == "`sm80` compiled"
    edit(KERNEL, "80;", "81;")
    assert probe_cell(source, "12.0") == "`sm80` compiled"


def test_a_wheel_is_credited_by_its_images_and_not_by_its_sources(manifest, run_files):
    runs = [run for file in run_files for run in read_runs(file)]
    variant = replace(manifest.ops["probe"].variants[-1], source_hash="other")
    assert built_standing(runs, "probe", variant, HOPPER) == "run"
    assert built_standing(runs, "probe", variant, Sm(8, 6)) == "run as PTX on 10.0"
    other_code = dict.fromkeys(variant.images, "other")
    variant = replace(manifest.ops["probe"].variants[-1], image_hashes=other_code)
    assert built_standing(runs, "probe", variant, HOPPER) == "compiled"


@pytest.mark.parametrize(
    ("name", "old", "new", "noticed"),
    [
        (KERNEL, "void run(", '// Isn\'t this "it"?\n/* a\nb */  void   run(', False),
        (KERNEL, "\n", "\r\n", False),
        ("cmake/targets.cmake", "\nfunction(", "\n# A remark.\nfunction(", False),
        ("csrc/spare/sm80.cu", "80;", "81;", False),
        (KERNEL, "80;", "81;", True),
        (KERNEL, "void run(", 'auto url = "a://b"; void run(', True),
        ("csrc/probe/params.h", "int*", "long*", True),
        ("cmake/flags.cmake", "-O2", "-O1", True),
        ("cmake/targets.cmake", "${ARGN})", "${ARGN} -G)", True),
        ("cmake/launcher.sh", "--threads", "-G --threads", True),
    ],
)
def test_lint_notices_code_and_flags_but_no_comment(source, edit, name, old, new, noticed):
    edit(name, old, new)
    if noticed:
        with pytest.raises(GapError, match="nox -s support"):
            check_support_page(source)
    else:
        check_support_page(source)


def test_only_the_images_that_changed_lose_their_runs(source, edit):
    edit(
        KERNEL, "*p.out = 80;", "\n*p.out = 80;\n#if __CUDA_ARCH__ == 900\np.out[1] = 0;\n#endif\n"
    )
    merge_evidence(source, [])
    assert probe_cell(source, "9.0") == "`sm90a` run<br>`sm80` compiled"
    assert probe_cell(source, "8.6") == "`sm80` run as PTX on 10.0"


def test_a_format_1_file_opens_and_its_runs_of_other_code_are_left_out(source, capsys):
    merge_evidence(source, [ROOT / "tests/released/evidence-format-1.json"])
    assert "Left out a run of other code: 'fused_a_gemm'" in capsys.readouterr().err
    check_support_page(source)


def test_a_card_name_stays_text(source, manifest, tmp_path):
    record_runs(tmp_path / "run.json", manifest, HOPPER, "<b>|\n[x](y)", [("probe", "sm80")])
    merge_evidence(source, [tmp_path / "run.json"])
    assert "| &#60;b&#62;&#124;&#10;&#91;x&#93;&#40;y&#41; |" in support_page(source)


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 1, "runs": [{}]}', '{"schema": 3}'])
def test_a_bad_file_changes_nothing(source, run_files, tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=r"bad\.json"):
        merge_evidence(source, [run_files[0], tmp_path / "bad.json"])
    check_support_page(source)
