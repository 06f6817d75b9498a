import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwheel.arch.image import choose_image
from archwheel.build.plan import make_plan
from archwheel.build.request import Request
from archwheel.cli import main
from archwheel.errors import InputError
from archwheel.formats.local_version import LocalVersion
from archwheel.project.table import kernel_table
from tests.build.toy_tree import TOY

TABLE = kernel_table(TOY / "kernels.toml")


def plan(*arch, table=TABLE, **options):
    return make_plan(Request(arch=arch, **options), table)


def images(plan):
    return {each.name: " ".join(map(str, all)) for each, all in plan.whole.ops[0].images.items()}


def versions(plan):
    return [str(wheel.local_version) for wheel in plan.wheels]


@pytest.mark.parametrize(
    ("text", "expected", "version"),
    [
        ("8.6;12.1", {"sm80": "sm_86 sm_121"}, "sm86.sm121"),
        ("9.0", {"sm90a": "sm_90a", "sm80": "sm_90"}, "sm90"),
        ("9.0a", {"sm90a": "sm_90a", "sm80": "sm_90a"}, "sm90a"),
        ("9.0+PTX", {"sm90a": "sm_90a", "sm80": "sm_90 compute_90"}, "sm90.ptx90"),
        ("12.0f", {"sm80": "sm_120f"}, "sm120f"),
        ("10.0 10.0a", {"sm80": "sm_100 sm_100a"}, "sm100.sm100a"),
        (
            "fat",
            {
                "sm90a": "sm_90a",
                "sm80": "sm_80 sm_86 sm_89 sm_90 sm_100 sm_103 sm_120 sm_121 compute_90",
            },
            "fat",
        ),
    ],
)
def test_each_variant_gets_only_the_images_that_it_serves(text, expected, version):
    made = plan(text)
    assert images(made) == expected
    assert versions(made) == [f"cu130.{version}"]
    assert LocalVersion.parse(f"0.1.0+cu130.{version}") == made.whole.local_version


def test_a_promotion_is_told_once():
    assert plan("9.0", "9.0", platform="x86_64").notes == ("probe's variant sm90a needs sm_90a",)


@pytest.mark.parametrize(
    ("suffix", "min_sm", "text", "expected"),
    [
        ("f", "10.0", "10.0;12.1", "sm_100f sm_121f"),
        ("f", "10.0", "10.0a", "sm_100a"),
        ("a", "10.0", "12.0f", "sm_120a sm_121a"),
        ("", "12.1", "12.0f", "sm_121f"),
    ],
)
def test_a_variants_suffix_meets_a_typed_one(tmp_path, suffix, min_sm, text, expected):
    row = f'min_sm = "{min_sm}"\nsuffix = "{suffix}"'
    original = 'min_sm = "9.0"\nmax_sm = "9.0"\nsuffix = "a"'
    (tmp_path / "table").write_text((TOY / "kernels.toml").read_text().replace(original, row))
    assert images(plan(text, table=kernel_table(tmp_path / "table")))["sm90a"] == expected


def test_slices():
    assert versions(plan("8.6+PTX;9.0;12.0f", slice=True)) == [
        "cu130.sm86.ptx86",
        "cu130.sm90",
        "cu130.sm120f",
    ]
    assert versions(plan("fat", slice=True, stack="12.8", platform="x86_64")) == [
        f"cu128.sm{number}" for number in (80, 86, 89, 90, 100, 120)
    ]


def test_only_options_that_change_the_contents_change_the_version():
    same = [plan("8.6"), plan("86", ops=["spare,probe"]), plan("8.6", allow_fallback=True)]
    assert {versions(each)[0] for each in same} == {"cu130.sm86"}
    options = [{"ops": ["probe"]}, {"ops": ["spare"]}, {"nvcc_flags": "-lineinfo"}]
    others = {plan("8.6", **each).whole.local_version.custom for each in options}
    assert len(others - {None}) == 3
    assert plan("7.5", allow_fallback=True).whole.local_version.custom


def test_a_gpu_with_no_kernel_is_refused_unless_fallback_is_allowed():
    with pytest.raises(InputError, match=r"(?s)probe on 7\.5.*spare on 7\.5.*--allow-fallback"):
        plan("7.5;8.0")
    assert images(plan("7.5+PTX", allow_fallback=True)) == {"sm80": "compute_80"}


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"ops": ["prob"]}, "did you mean probe"),
        ({"ops": [","]}, "empty"),
        ({"stack": "cu118"}, "cu130"),
        ({"platform": "ppc64le"}, "aarch64"),
        ({"stack": "cu128", "platform": "linux/arm64"}, "no CUDA there"),
        ({"toolkit": "/nowhere"}, "no nvcc"),
        ({"nvcc_flags": "'"}, "nvcc flags"),
    ],
)
def test_bad_options(options, hint):
    with pytest.raises(InputError, match=hint):
        plan("8.6", **options)


def test_the_option_beats_the_variable_which_beats_the_gpus(fake_gpus, monkeypatch):
    fake_gpus()
    with pytest.raises(InputError, match="no arch list"):
        plan()
    fake_gpus("8.9")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", " ")
    assert versions(plan()) == ["cu130.sm89"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    assert (versions(plan()), plan().origin) == (["cu130.sm80"], "TORCH_CUDA_ARCH_LIST")
    assert versions(plan("8.6")) == ["cu130.sm86"]


def test_a_named_toolkit_must_fit_the_stack(toolkit, monkeypatch):
    assert plan("8.6", toolkit=str(toolkit.nvcc)).toolkit == toolkit
    with pytest.raises(InputError, match="needs CUDA 12"):
        plan("8.6", toolkit=str(toolkit.root), stack="cu128", platform="x86_64")
    monkeypatch.setenv("CUDA_HOME", str(toolkit.root))
    assert plan("8.6").toolkit == toolkit
    assert plan("8.6", stack="newest").whole.local_version.custom
    passed_over = plan("8.6", stack="cu128", platform="x86_64")
    assert passed_over.toolkit is None
    assert "CUDA_HOME is ignored" in passed_over.notes[0]


def test_a_script_that_starts_nvcc_names_its_toolkit(toolkit, tmp_path):
    script = tmp_path / "nvcc"
    script.write_text(f'#!/bin/sh\nexec "{toolkit.nvcc}" "$@"\n')
    script.chmod(0o755)
    assert plan("8.6", toolkit=str(script)).toolkit == toolkit


def test_json(fresh_tree, capsys):
    assert main(["plan", "--json", "--arch", "12.1", "--arch", "9.0+PTX", str(fresh_tree)]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["schema"] == 1
    assert (document["targets"], document["ptx"]) == (["9.0", "12.1"], ["9.0"])
    assert document["images"] == ["sm_90", "sm_90a", "sm_121", "compute_90"]
    assert document["ops"]["probe"] == {"9.0": ["sm90a", "sm80"], "12.1": ["sm80"]}


@pytest.mark.parametrize("arguments", [["--arch", "8.6;12.8"], ["--arch", "7.5"], ["--arch", ""]])
def test_bad_input_ends_a_build_before_any_download(fresh_tree, tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "cache"))
    assert main(["build", str(fresh_tree), *arguments]) == 2
    assert not (tmp_path / "cache").exists()
    assert not (fresh_tree / "dist").exists()


def test_the_plan_is_printed_before_anything_can_fail(fresh_tree, capsys):
    (fresh_tree / "csrc/probe/sm80.cu").unlink()
    assert main(["build", str(fresh_tree), "--arch", "8.6"]) == 2
    first, *_, last = capsys.readouterr().err.splitlines()
    assert first.startswith("Plan for 8.6 ")
    assert "probe/sm80.cu" in last


TOKENS = "8.0 8.6+PTX 8.9 9.0 9.0a 10.0 10.0a 10.0f 10.3 10.3f 11.0 12.0 12.0f 12.1 12.1a fat"
LISTS = st.lists(st.sampled_from(TOKENS.split()), min_size=1, max_size=5)


@settings(derandomize=True, database=None, deadline=None)
@given(LISTS, LISTS)
def test_every_target_is_native_and_a_version_means_one_content(first, second):
    one, other = (plan(*each, table=kernel_table()).whole for each in (first, second))
    for op in one.ops:
        for sm in one.arch.targets:
            assert op.variants_for(sm) == op.op.variants_for(sm) != []
            assert not any(choose_image(op.images[each], sm).ptx for each in op.variants_for(sm))
    assert one.local_version != other.local_version or one.ops == other.ops


@pytest.mark.parametrize(
    ("option", "name", "hint"),
    [
        ("--out", "file", "--out"),
        ("--build-dir", "file/below", "--build-dir"),
        ("--build-dir", "a,b", "','"),
    ],
)
def test_a_folder_that_cannot_serve_is_named(fresh_tree, tmp_path, capsys, option, name, hint):
    (tmp_path / "file").touch()
    assert main(["build", str(fresh_tree), "--arch", "8.6", option, str(tmp_path / name)]) == 2
    assert hint in capsys.readouterr().err.splitlines()[-1]
