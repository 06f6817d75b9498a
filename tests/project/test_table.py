"""Reading a [tool.archwheel] table."""

import json
import re
import tomllib

import jsonschema
import pytest

from archwheel.arch.sm import Sm
from archwheel.build.plan import plan_project, plan_release
from archwheel.build.request import Request
from archwheel.build.requirements import torch_requirement
from archwheel.cli import main
from archwheel.errors import InputError
from archwheel.formats.shipped_table import ShippedTable
from archwheel.project.inspection import check_files, find_schema
from archwheel.project.ops import Op, Variant
from archwheel.project.reader import is_table_project, read_project
from archwheel.project.schema import SCHEMA_PATH
from archwheel.runtime.table_support import table_support
from archwheel.triton_kernels.configs import TRITON_OPS
from tests.build.toy_tree import ROOT
from tests.ops.wheels import setup_with

TABLE = """\
[project]
name = "Acme.Ops"
version = "1.0"
dependencies = ["torch"]

[tool.archwheel]
sources = ["csrc/*.cpp"]
nvcc_flags = ["-O3"]

[tool.archwheel.ops.scale]
fallback = "acme_ops:slow_scale"

[[tool.archwheel.ops.scale.variants]]
name = "sm90a"
sources = ["csrc/fast.cu"]
min_sm = "9.0"
max_sm = "9.0"
suffix = "a"

[[tool.archwheel.ops.scale.variants]]
name = "sm80"
sources = ["csrc/plain.cu"]
min_sm = "8.0"
portable = true

[tool.archwheel.ops.total]
sources = ["csrc/total.cu", "csrc/total.cpp"]
min_sm = "9.0"
optional = true
"""
FILES = {
    "src/acme_ops/__init__.py": "from ._archwheel import *\ndef slow_scale(x): ...\n",
    "csrc/fast.cu": "",
    "csrc/plain.cu": "",
    "csrc/total.cu": "",
    "csrc/total.cpp": '// "total(int wrong) -> ()"\nf("total(Tensor x, "\n"int n=1) -> Tensor");',
    "csrc/bindings.cpp": 'm.def("acme_ops::scale_sm80(Tensor x) -> Tensor");',
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def read(folder):
    def with_change(old="", new=""):
        assert old in TABLE
        (folder / "pyproject.toml").write_text(TABLE.replace(old, new, 1))
        project = read_project(folder)
        check_files(project, project.ops.values())
        return project

    return with_change


def test_defaults_and_patterns(read):
    project = read()
    assert (project.name, project.package, project.namespace) == ("acme-ops", *["acme_ops"] * 2)
    assert project.sources == ("csrc/bindings.cpp",)
    (variant,) = project.ops["total"].variants
    assert (variant.min_sm, variant.max_sm, variant.portable) == (Sm(9, 0), None, True)
    assert [op.optional for op in project.ops.values()] == [True, True]
    assert [find_schema(project, op) for op in project.ops.values()] == [
        "scale(Tensor x) -> Tensor",
        "total(Tensor x, int n=1) -> Tensor",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("min_sm", "min-sm"),
        ('min_sm = "8.0"', "min_sm = 8.0"),
        ('["-O3"]', '"-O3"'),
        ('["csrc/fast.cu"]', "'.\\csrc\\fast.cu'"),
        (":slow_scale", ".slow_scale"),
    ],
)
def test_other_spellings_mean_the_same(read, old, new):
    assert read(old, new) == read()


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("max_sm", "maxsm", r"line 17: .*scale\.variants\[0\]\.maxsm .*did you mean max_sm\?"),
        ("nvcc_flags", "nvcc_flag", r"line 8: tool\.archwheel\.nvcc_flag .*mean nvcc_flags\?"),
        ("optional", "libraries", r"line 29: .*belongs under \[tool\.archwheel\]"),
        ("ops.total]", "op.total]", r"line 26: tool\.archwheel\.op .*did you mean ops\?"),
        ('min_sm = "8.0"', "", r"variants\[1\] lacks the key min_sm"),
        ('min_sm = "8.0"', "min_sm = 80", r'line 23: .*such as "9\.0"'),
        ('suffix = "a"', 'suffix = "x"', 'suffix must be "a" or "f"'),
        ('suffix = "a"', 'suffix = "f"', "serves no SM"),
        ('suffix = "a"', "portable = true", "portable does not go with"),
        ("optional = true", 'optional = "yes"', "must be true or false"),
        ("fallback =", 'min_sm = "8.0"\nfallback =', "belongs under each variant"),
        ('name = "sm90a"', 'name = "sm80"', "variant sm80 2 times"),
        ('name = "sm90a"', 'name = "sm-90"', "must be a name such as"),
        ("fast.cu", "plain.cu", r"source csrc/plain\.cu 2 times"),
        ("fast.cu", "fast.cuh", r"must be a \.cu, \.cpp"),
        ("fast.cu", "quick.cu", r"csrc/quick\.cu, but .* has no such file"),
        ("*.cpp", "*.cc", r"csrc/\*\.cc, but .* has no such file"),
        ("-O3", "-gencode arch=compute_80,code=sm_80", "min_sm, max_sm and suffix say"),
        ("-O3", "-rdc=true", "device code is not linked"),
        ('nvcc_flags = ["-O3"]', 'stacks = "cu99"', "there is no stack"),
        ('nvcc_flags = ["-O3"]', 'include_dirs = ["inc"]', "inc, which is no folder"),
        ("[project]", "\ufeff[project]", "byte order mark"),
        ("Acme.Ops", "other", r"no src/other/__init__\.py"),
        ('version = "1.0"', "", r"project\.version must be"),
        ("slow_scale", "slow_scal", "does not define slow_scal; did you mean slow_scale"),
        ("acme_ops:", "acme_ops.slow:", "has no such module"),
        ("[tool.archwheel]", "[tool.archwheel", "not valid TOML.*line 6"),
    ],
)
def test_a_fault_is_placed_and_has_a_fix(read, folder, old, new, hint):
    with pytest.raises(InputError, match=hint):
        read(old, new)
    assert is_table_project(folder)


def test_a_misspelt_table_is_no_foreign_project(folder, capsys):
    backend = '[build-system]\nbuild-backend = "archwheel.build.backend"\n'
    (folder / "pyproject.toml").write_text(backend + TABLE.replace(".archwheel", ".archweel"))
    assert main(["build", str(folder), "--arch", "9.0"]) == 2
    assert "did you mean tool.archwheel?" in capsys.readouterr().err


def test_a_package_that_never_imports_the_loader_is_refused(read, folder):
    (folder / "src/acme_ops/__init__.py").write_text("def slow_scale(x): ...")
    with pytest.raises(InputError, match=r"from \._archwheel import \*"):
        read()


def test_a_release_has_every_slice_though_an_op_is_on_some_gpus_only(read):
    wheels = plan_release(Request(platform="x86_64"), read()).wheels
    names = [str(wheel.local_version) for wheel in wheels]
    assert names[:3] == ["cu130.torch211.fat", "cu130.torch211.sm80", "cu130.torch211.sm86"]
    assert [bool(wheel.ops[1].absent) for wheel in wheels[1:6]] == [True] * 3 + [False] * 2
    with pytest.raises(InputError, match=r"(?s)total on 8\.0, 8\.6, 8\.9.*optional = true"):
        plan_release(Request(), read("optional = true", ""))


def test_the_table_chooses_stacks_and_release_targets(read):
    project = read('nvcc_flags = ["-O3"]', 'stacks = ["cu128"]\nrelease_targets = [8.6, "H100"]')
    wheels = plan_release(Request(platform="x86_64"), project).wheels
    names = [f"cu128.torch210.{name}" for name in ("sm86.sm90", "sm86", "sm90")]
    assert [str(wheel.local_version) for wheel in wheels] == names
    with pytest.raises(InputError, match="builds with cu128"):
        plan_project(Request(["9.0"], stack="cu130"), project)


def test_the_projects_own_bound_on_torch_is_kept_or_found_impossible(read):
    def requirement(own):
        project = read('"torch"', f'"{own}"')
        return torch_requirement(project, plan_project(Request(["9.0"]), project))

    assert set(requirement("torch!=2.11.1")[5:].split(",")) == {">=2.11", "<2.12", "!=2.11.1"}
    with pytest.raises(InputError, match=r"asks for torch==2\.10\.\*"):
        requirement("torch==2.10.*")


def test_the_published_schema_takes_real_tables_and_refuses_a_misspelt_key():
    schema = json.loads(SCHEMA_PATH.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    files = (ROOT / "pyproject.toml", ROOT / "examples/acme_ops/pyproject.toml")
    for text in (TABLE, *(file.read_text() for file in files)):
        jsonschema.validate(tomllib.loads(text)["tool"]["archwheel"], schema)
    jsonschema.validate(tomllib.loads((ROOT / "python/archwheel/kernels.toml").read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            tomllib.loads(TABLE.replace("max_", "max"))["tool"]["archwheel"], schema
        )


def test_a_shipped_table_keeps_features_and_one_from_before_them_still_opens(tmp_path):
    plain = Variant("sm80", (), Sm(8, 0))
    op = Op("fused_a_gemm", (), (Variant("sm90", (), Sm(9, 0), features=("fp8",)), plain))
    path, found = tmp_path / "table.json", setup_with("sm_86 sm_90", "sm_90")
    path.write_text(ShippedTable("acme", "acme", "acme", None, {}, {op.name: op}).to_json())

    def features(sm):
        return list(map(str, table_support(ShippedTable.read(path), op.name, sm, found).features))

    assert features(Sm(9, 0)) == ["fp8: variant sm90, sm_90"]
    assert features(Sm(8, 6))[0].startswith("no fp8: no kernel for this GPU (SM 8.6) has it")
    path.write_text(re.sub(r',\s*"features": \[[^]]*]', "", path.read_text()))
    assert features(Sm(9, 0)) == []


def test_our_own_table_lists_exactly_our_sources_and_triton_ops():
    project = read_project(ROOT)
    paths = (path for path in project.source_dir.rglob("*") if path.suffix in (".cu", ".cpp"))
    assert set(project.all_sources) == {str(path.relative_to(project.source_dir)) for path in paths}
    assert {name for name, op in project.ops.items() if op.triton} == set(TRITON_OPS)


def test_a_named_torch_picks_the_stack_and_a_classic_build_follows_it(read):
    def version(torch):
        request = Request(["9.0"], platform="x86_64", torch=torch)
        return str(plan_project(request, read()).whole.local_version)

    assert [version("2.10"), version("2.12.1")] == ["cu128.torch210.sm90", "cu130.torch212.sm90"]
    with pytest.raises(InputError, match=r"serves 2\.11 and later"):
        version("2.4")
