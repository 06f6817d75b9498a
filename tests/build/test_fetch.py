import importlib.util
import subprocess
import sys

import pytest

from archwheel.build import fetch
from archwheel.errors import InputError, ToolchainError
from archwheel.project.stacks import find_stack
from tests.build.toy_tree import ROOT


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "cache"))


def test_an_interrupted_download_starts_again_and_a_whole_one_is_kept():
    def interrupted(folder):
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch.cached_folder("tool", 1, interrupted)
    folder = fetch.cached_folder("tool", 1, lambda folder: (folder / "whole").mkdir(parents=True))
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
    assert fetch.cached_folder("tool", 1, interrupted) == folder


def test_a_failed_download_names_the_package_and_the_fix(monkeypatch, tmp_path):
    offline = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "uv"), "PIP_NO_INDEX": "1"}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ToolchainError, match=r"(?s)cannot fetch cudart.*Check the connection"):
        fetch.from_pypi("cudart", [find_stack().cudart])


def test_without_a_conda_client_the_other_way_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match=r"micromamba.*or use --toolkit"):
        fetch.from_conda_forge("cuda", ["cuda-nvcc-impl"], "use --toolkit")


def test_a_cache_that_cannot_be_written_names_its_variable(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="ARCHWHEEL_CACHE"):
        fetch.cached_folder("tool", 1, print)


@pytest.mark.installers
@pytest.mark.parametrize(("cpu", "elf_machine"), [("x86_64", 62), ("aarch64", 183)])
def test_pip_takes_over_when_uv_fails(monkeypatch, tmp_path, capsys, cpu, elf_machine):
    assert importlib.util.find_spec("uv")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (library,) = fetch.from_pypi("cudart", [find_stack().cudart], cpu).rglob("libcudart.so.*")
    assert library.read_bytes()[18] == elf_machine
    assert "trying pip" in capsys.readouterr().err


@pytest.mark.installers
def test_nox_passes_on_a_refusal_before_it_fetches_the_toolchain(tmp_path):
    nox = [sys.executable, "-m", "nox", "--envdir", tmp_path / "nox", "-s", "build"]
    result = subprocess.run(
        [*nox, "--", "--arch", "12.8"], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, "CUDA version" in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "cache").exists()
