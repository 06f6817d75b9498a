"""Fixtures for every area. The GPU suite loads this with only torch and pytest installed."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from archwheel.arch import gpus
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.process import locked

ROOT = Path(__file__).resolve().parent.parent

# uv would break its messages at the terminal's width, in the middle of what a test looks for.
os.environ["UV_NO_WRAP"] = "1"


@pytest.fixture(scope="session")
def require_tool():
    """require_tool("chromium") is its path. Without it a test skips, or fails in CI."""

    def find(*names):
        for path in filter(None, map(shutil.which, names)):
            return Path(path)
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{' or '.join(names)} is not installed")

    return find


@pytest.fixture
def on_small_disk(require_tool):
    """on_small_disk(folder, *command) runs it with a real file system of 256 KiB at that folder."""
    private = [require_tool("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no user make a mount namespace")
    mount = ["sh", "-c", 'mount -t tmpfs -o size=256k small "$0" && exec "$@"']

    def run(folder, *command):
        folder.mkdir(exist_ok=True)
        return subprocess.run([*private, *mount, folder, *command], capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def browser(require_tool):
    from playwright.sync_api import sync_playwright

    chromium = require_tool("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """made_once(name, fill) is a folder that fill(folder) has filled, shared by xdist workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, fill):
        folder, complete = base / name, base / f"{name}.complete"
        with locked(folder):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
        return folder

    return make


@pytest.fixture(scope="session")
def toolkit():
    """The default stack's pinned toolkit: .root, .nvcc, .cudart."""
    from archwheel.build.toolkit import pinned_toolkit
    from archwheel.project.stacks import find_stack

    return pinned_toolkit(find_stack())


@pytest.fixture(scope="session")
def nvcc(toolkit):
    """The path of the pinned nvcc, which needs no environment."""
    return toolkit.nvcc


@pytest.fixture(scope="session")
def built_wheel(made_once):
    """This checkout's verified 8.6;12.1 wheel. ARCHWHEEL_TEST_WHEEL names one to use instead."""
    if named := os.environ.get("ARCHWHEEL_TEST_WHEEL"):
        return Path(named).resolve()

    def build(folder):
        options = ["--arch", "8.6;12.1", "--out", folder]
        subprocess.run([sys.executable, "-m", "archwheel", "build", ROOT, *options], check=True)

    (wheel,) = made_once("built-wheel", build).glob("*.whl")
    return wheel


@pytest.fixture(scope="session")
def built_site(made_once, built_wheel):
    """That wheel unpacked, for a child's PYTHONPATH. Copy it before changing it."""

    def unpack(folder):
        with zipfile.ZipFile(built_wheel) as wheel:
            wheel.extractall(folder)

    return made_once("built-site", unpack)


@pytest.fixture(scope="session")
def standin_nvml(made_once):
    def compile_library(folder):
        source = ROOT / "tests/standins/nvml.c"
        command = ["g++", "-x", "c", "-shared", "-fPIC", source, "-o", folder / gpus.NVML_LIBRARY]
        subprocess.run(command, check=True)

    return made_once("standin-nvml", compile_library) / gpus.NVML_LIBRARY


@pytest.fixture
def fake_gpus(standin_nvml, monkeypatch):
    """fake_gpus("8.6", "9.0=NVIDIA H200", driver=..., cuda=...), for this process and children.

    With no GPUs the machine has none; with driver=None its driver does not answer.
    """

    def describe(entry):
        if "=" in entry or entry == "lost":
            return entry
        info = sm_table().get(Sm.from_dotted(entry))
        return f"{entry}=NVIDIA {info.cards[0] if info and info.cards else 'GPU'}"

    def plug(*entries, driver="580.65.06", cuda=(13, 0)):
        monkeypatch.setattr(gpus, "NVML_LIBRARY", str(standin_nvml))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(standin_nvml.parent), prepend=os.pathsep)
        monkeypatch.setenv("STANDIN_GPUS", ";".join(map(describe, entries)))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("STANDIN_DRIVER", raising=False)
        if driver is not None:
            monkeypatch.setenv("STANDIN_DRIVER", f"{driver};{cuda[0] * 1000 + cuda[1] * 10}")

    return plug
