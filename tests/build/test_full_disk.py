"""A download that fills the disk says so, and does not blame the network or the request."""

import random
import sys

import pytest

from archwheel.build.jobs import exhausted
from tests.build.toy_tree import ROOT
from tests.verify.packages import wheel_of

UNPACK = """
import sys
from archwheel.build.fetch import from_pypi
from archwheel.errors import ToolchainError
try:
    from_pypi("large", ["large"])
except ToolchainError as error:
    sys.exit(str(error))
"""
NOXFILE = """
import nox
from sessions import install

@nox.session
def large(session):
    install(session, "large", "--offline", "--cache-dir=small")
"""


@pytest.fixture(autouse=True)
def large_wheel(tmp_path, monkeypatch):
    noise = random.Random(0).randbytes(1 << 20)
    wheel_of(tmp_path / "wheels", "large", {"large/noise": noise}, tag="py3-none-any")
    for installer in "PIP", "UV":
        monkeypatch.setenv(f"{installer}_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def assert_blames_the_disk(result):
    assert "No space left on device" in result.stderr
    assert result.stderr.endswith("The disk is full. Free some space, then run it again.\n")
    assert "trying pip" not in result.stderr


def test_a_build_tool(on_small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "small"))
    assert_blames_the_disk(on_small_disk(tmp_path / "small", sys.executable, "-c", UNPACK))


def test_a_requirement_to_verify(on_small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "small"))
    verify = ["-m", "archwheel", "verify", "large==1.0", "--arch", "9.0", "--installer", "pip"]
    result = on_small_disk(tmp_path / "small", sys.executable, *verify)
    assert result.returncode == 3
    assert_blames_the_disk(result)


@pytest.mark.installers
def test_a_nox_session(on_small_disk, tmp_path, monkeypatch):
    (noxfile := tmp_path / "noxfile.py").write_text(NOXFILE)
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'python'}")
    nox = [sys.executable, "-m", "nox", "--noxfile", noxfile, "--envdir", tmp_path / "nox"]
    result = on_small_disk(tmp_path / "small", *nox)
    assert result.returncode == 3
    assert_blames_the_disk(result)


@pytest.mark.parametrize("cause", ["No space left on device", "Disk quota exceeded"])
def test_a_compile(cause):
    assert "disk is full" in exhausted(f"cc1plus: error writing a.s: {cause}", 1, jobs=2)
    assert exhausted("a.cu(1): error: expected a declaration", 1, jobs=2) is None
