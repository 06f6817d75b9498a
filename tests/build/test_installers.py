"""Real pip and uv, with isolated builds, and a whole release. Run by `nox -s installers`."""

import os
import subprocess
import sys
from importlib.metadata import distributions

import pytest

from archwheel import __version__
from archwheel.arch.parse import fat_sms
from archwheel.arch.sm import Sm
from archwheel.build.fetch import uv_environment
from archwheel.build.pack import pack_sdist
from archwheel.project.reader import read_project
from archwheel.verify import require_verified
from tests.build.toy_tree import archwheel

pytestmark = pytest.mark.installers

INSTALLERS = {
    "pip": ["pip", "install"],
    "uv": ["uv", "pip", "install", "--python", sys.executable],
}


@pytest.fixture(params=INSTALLERS)
def installer(request):
    return request.param


@pytest.fixture(params=["folder", "sdist", "git"])
def origin(request, fresh_tree, tmp_path, require_tool):
    if request.param == "folder":
        return fresh_tree
    if request.param == "sdist":
        return pack_sdist(read_project(fresh_tree), tmp_path)
    git = [require_tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the sources"]):
        subprocess.run([*git, *words], cwd=fresh_tree, check=True)
    return f"git+{fresh_tree.as_uri()}"


def install(installer, *arguments, **variables):
    environment = os.environ | uv_environment() | variables
    environment.pop("PYTHONPATH", None)
    return subprocess.run(
        [sys.executable, "-m", *INSTALLERS[installer], *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def installed(installer, site, *arguments, **variables):
    result = install(installer, "--no-deps", "--target", site, *arguments, **variables)
    assert result.returncode == 0, result.stdout
    (distribution,) = distributions(path=[str(site)])
    assert distribution.version == __version__
    return distribution


def test_with_no_gpu_and_no_list_only_the_tools_come(installer, origin, tmp_path):
    tools = installed(installer, tmp_path / "site", origin, ARCHWHEEL_CACHE=str(tmp_path / "cache"))
    assert not [each for each in tools.requires if "torch" in each]
    assert not (tmp_path / "site/archwheel/_native").exists()
    assert not (tmp_path / "cache").exists()


def test_a_compiled_install_verifies_and_asks_for_torch(installer, origin, tmp_path):
    settings = ["-C", "arch=8.6;12.1", "-C", "ops=probe"]
    compiled = installed(installer, tmp_path / "site", origin, *settings)
    assert "torch>=2.11" in compiled.requires
    assert require_verified(tmp_path / "site").targets == (Sm(8, 6), Sm(12, 1))
    if installer == "uv":
        resolved = install("uv", "--dry-run", "--target", tmp_path / "other", origin, *settings)
        assert "+ torch==" in resolved.stdout


def test_uv_rebuilds_a_folder_when_the_variable_changes(fresh_tree, tmp_path):
    for sm in (Sm(8, 6), Sm(8, 9)):
        site = tmp_path / str(sm)
        installed("uv", site, fresh_tree, "-C", "ops=probe", TORCH_CUDA_ARCH_LIST=str(sm))
        assert require_verified(site).targets == (sm,)


def test_a_stub_fails_the_install(fresh_tree, tmp_path):
    kernel = fresh_tree / "csrc/probe/sm80.cu"
    kernel.write_text(kernel.read_text().replace("*p.out = 80;", ""))
    settings = ["-C", "arch=8.6", "-C", "ops=probe"]
    result = install("uv", "--no-deps", "--target", tmp_path / "site", fresh_tree, *settings)
    assert result.returncode != 0
    assert "stub" in result.stdout
    assert not (tmp_path / "site/archwheel").exists()


def test_an_inherited_list_is_refused_by_name(installer, fresh_tree, tmp_path):
    result = install(installer, "--target", tmp_path, fresh_tree, TORCH_CUDA_ARCH_LIST="5.2 8.6")
    assert result.returncode != 0
    assert "from TORCH_CUDA_ARCH_LIST" in result.stdout
    assert "Traceback" not in result.stdout


def test_a_release_is_an_index_of_verified_slices(fresh_tree, tmp_path):
    table = fresh_tree / "python/archwheel/kernels.toml"
    table.write_text(table.read_text().partition("[ops.spare]")[0])
    for _ in range(2):  # Publishing the same bytes again is no conflict.
        result = archwheel("release", fresh_tree, "--any-glibc", "--out", tmp_path / "site")
        assert result.returncode == 0, result.stderr
    wheels = {path.name.split("-")[1]: path for path in (tmp_path / "site").rglob("*.whl")}
    slices = ["fat", *(f"sm{sm.number}" for sm in fat_sms())]
    assert set(wheels) == {__version__, *(f"{__version__}+cu130.{name}" for name in slices)}
    assert all((tmp_path / "site/cu130" / name).is_dir() for name in slices[1:])
    assert len(list((tmp_path / "site").rglob("*.tar.gz"))) == 1
    assert require_verified(wheels[f"{__version__}+cu130.sm121"]).targets == (Sm(12, 1),)
