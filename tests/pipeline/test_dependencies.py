"""Nothing that archwheel needs has to be compiled, on either CPU type. Run by nox -s installers."""

import os
import subprocess
import sys
import tomllib

import nox
import pytest

from archwheel.build.fetch import uv_environment
from archwheel.project.stacks import lock, stack_table
from pipeline.release import ROOT, RUNNERS

pytestmark = pytest.mark.installers

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# The oldest that archwheel takes, that of the workflows, and the newest of the default torch.
PYTHONS = ["3.11", "3.12", "3.14"]


def resolve(requirements, cpu, *options, python="3.12"):
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--only-binary=:all:"]
    command += ["--no-python-downloads", f"--python={sys.executable}"]
    command += [f"--python-platform={cpu}-manylinux_2_28", f"--python-version={python}", *options]
    settings, text = os.environ | uv_environment(), "\n".join(requirements)
    result = subprocess.run(command, input=text, env=settings, capture_output=True, text=True)
    return result.stderr if result.returncode else None


def pins_in(table):
    """Every PyPI pin in a part of stacks.toml, whatever its key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from pins_in(value)
        elif "conda" not in key:
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if "==" in str(each))


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("cpu", RUNNERS)
def test_installing_and_building(cpu, python):
    needs = [*nox.project.dependency_groups(PROJECT, "runtime"), "torch", "uv", "pip", "nox[uv]"]
    assert resolve(needs + PROJECT["build-system"]["requires"], cpu, python=python) is None


@pytest.mark.parametrize("group", PROJECT["dependency-groups"])
@pytest.mark.parametrize("cpu", RUNNERS)
def test_each_dependency_group(cpu, group):
    assert resolve(nox.project.dependency_groups(PROJECT, group), cpu) is None


@pytest.mark.parametrize(
    ("name", "cpu"), [(name, cpu) for name, stack in stack_table().items() for cpu in stack.cpus]
)
def test_each_stacks_toolchain(name, cpu):
    stack, shared = stack_table()[name], {**lock(), "stacks": {}}
    pins = [*pins_in(lock()["stacks"][name]), *pins_in(shared)]
    assert set(stack.pypi) < set(pins)
    assert resolve(pins, cpu, "--no-deps") is None
    assert resolve([f"torch=={stack.torch}", f"triton=={stack.triton}"], cpu) is None


def test_a_package_with_no_aarch64_wheel_is_noticed():
    assert resolve(["iced-x86==1.21.0"], "x86_64") is None
    assert "iced-x86" in resolve(["iced-x86==1.21.0"], "aarch64")
