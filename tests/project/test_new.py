"""`archwheel new`. The marked tests build its project; `nox -s installers` runs them."""

import json
import shutil
import tomllib
from importlib.metadata import PathDistribution, distributions

import pytest

from archwheel import __version__
from archwheel.arch.parse import fat_sms
from archwheel.build import origin
from archwheel.build.pack import pack_tools
from archwheel.cli import main
from archwheel.index.add import add_files
from archwheel.project.reader import read_project
from archwheel.verify import require_verified
from tests.build.test_installers import INSTALLERS, install
from tests.build.toy_tree import ROOT, archwheel

EXAMPLE = ROOT / "examples/acme_ops"


def new(folder, *options):
    assert main(["new", str(folder), *options]) == 0
    return tomllib.loads((folder / "pyproject.toml").read_text())["build-system"]["requires"]


def test_the_project_is_the_example_under_its_folders_name(tmp_path, capsys):
    folder = tmp_path / "My Fast-Ops"
    assert new(folder) == [f"archwheel @ {ROOT.as_uri()}#subdirectory=python"]
    project = read_project(folder)
    assert (project.name, project.namespace) == ("my-fast-ops", "my_fast_ops")
    assert project.ops == read_project(EXAMPLE).ops
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    assert {".github/workflows/wheels.yml", "tests/test_ops.py", ".gitignore"} <= set(files)
    assert not [name for name, path in files.items() if "acme" in name + path.read_text()]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("3d", "starts with a letter"), ("torch", "try torch-ops"), ("used", "already has README.md")],
)
def test_a_folder_that_will_not_do_is_left_as_it_was(tmp_path, capsys, name, hint):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/README.md").write_text("mine")
    assert main(["new", str(tmp_path / name)]) == 2
    assert hint in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["README.md", "used"]


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    def pose(record):
        info = tmp_path / "archwheel.dist-info"
        info.mkdir()
        if record:
            (info / "direct_url.json").write_text(json.dumps(record))
        monkeypatch.setattr(origin, "checkout", lambda: None)
        monkeypatch.setattr(origin, "distribution", lambda name: PathDistribution(info))
        monkeypatch.delenv("ARCHWHEEL_INDEX", raising=False)

    return pose


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "https://me:secret@x.example/a.whl"}, "https://x.example/a.whl"),
        (
            {"url": "https://x.example/a", "vcs_info": {"vcs": "git", "commit_id": "1a2b"}},
            "git+https://x.example/a@1a2b#subdirectory=python",
        ),
        ({"url": "file:///gone/a.whl"}, None),
        (None, None),
    ],
)
def test_the_requirement_is_where_archwheel_came_from_and_never_bare(
    installed_from, tmp_path, record, url
):
    installed_from(record)
    assert new(tmp_path / "ops") == ([f"archwheel @ {url}"] if url else [])


def test_an_archwheel_from_an_index_names_its_tools_wheel(installed_from, tmp_path, monkeypatch):
    installed_from(None)
    add_files(site := tmp_path / "site", [pack_tools(read_project(ROOT), tmp_path)])
    monkeypatch.setenv("ARCHWHEEL_INDEX", str(site))
    (wheel,) = site.rglob(f"archwheel-{__version__}-py3-none-any.whl")
    assert new(tmp_path / "ops") == [f"archwheel @ {wheel.as_uri()}"]


@pytest.mark.installers
@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_installer_builds_it_with_no_edit(installer, tmp_path):
    new(folder := tmp_path / "my-ops")
    site = tmp_path / "site"
    result = install(installer, "--no-deps", "--target", site, folder, "-C", "arch=9.0")
    assert result.returncode == 0, result.stdout
    (distribution,) = distributions(path=[str(site)])
    assert distribution.requires == ["torch>=2.11"]
    assert [row.name for row in require_verified(site).ops] == [
        "my_ops::scale",
        "my_ops::cluster_sum",
    ]


@pytest.mark.installers
def test_it_is_released_though_one_op_is_for_9_0_only(tmp_path):
    new(folder := tmp_path / "my-ops")
    result = archwheel("release", folder, "--any-glibc", "--out", tmp_path / "site")
    assert result.returncode == 0, result.stderr
    labels = {path.name.split("-")[1] for path in (tmp_path / "site").rglob("*+*.whl")}
    slices = ["fat", *(f"sm{sm.number}" for sm in fat_sms())]
    assert labels == {f"0.1.0+cu130.{name}" for name in slices}


@pytest.mark.installers
def test_the_sample_is_cross_built_with_a_library_and_headers_from_a_package(
    tmp_path, require_tool
):
    require_tool("aarch64-linux-gnu-g++")
    folder = shutil.copytree(ROOT / "tests/project/sample", tmp_path / "sample")
    table, binding = folder / "pyproject.toml", folder / "csrc/spare.cpp"
    cutlass = (
        '{package = "nvidia-cutlass==4.2.0.0", include_dirs = "cutlass_library/source/include"}'
    )
    keys = f'libraries = "cublas"\nheaders = [{cutlass}]\nabi = '
    table.write_text(table.read_text().replace("abi = ", keys))
    code = binding.read_text().replace("7;", "cublasGetCudartVersion() + CUTLASS_MAJOR;")
    binding.write_text(f"#include <cublas_v2.h>\n#include <cutlass/version.h>\n{code}")
    result = archwheel("build", folder, "--arch", "12.1", "--platform", "aarch64")
    assert result.returncode == 0, result.stderr
    assert require_verified(result.stdout.strip()).inputs[0].cpus == ("aarch64",)
