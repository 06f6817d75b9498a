"""The cross-built wheel as a DGX Spark's owner meets it, under qemu-user. Run by nox -s aarch64."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from archwheel.arch.gpus import NVML_LIBRARY
from archwheel.build.fetch import from_conda_forge, uv_environment
from archwheel.project.stacks import find_stack
from archwheel.project.table import kernel_table
from tests.pipeline.runner import ROOT

CROSS = "aarch64-linux-gnu-g++"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if named := os.environ.get("ARCHWHEEL_TEST_AARCH64_WHEEL"):
        return Path(named).resolve()
    options = ["--arch", "12.1", "--platform", "aarch64", "--out", tmp_path_factory.mktemp("wheel")]
    command = [sys.executable, "-m", "archwheel", "build", ROOT, *options]
    return Path(subprocess.check_output(command, text=True).strip())


@pytest.fixture(scope="module")
def emulate(require_tool):
    """Writes a script that starts a program in qemu, so that the kernel needs no setting."""
    libc = subprocess.check_output([require_tool(CROSS), "-print-file-name=libc.so.6"], text=True)
    root = Path(libc.strip()).resolve().parents[1]
    qemu = [require_tool("qemu-aarch64"), "-cpu", "neoverse-n1", "-L", root]

    def write(script, program):
        words = shlex.join(map(str, [*qemu, "-0", script, program]))
        script.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        script.chmod(0o755)
        return script

    return write


@pytest.fixture(scope="module")
def python(emulate, tmp_path_factory):
    """That of an empty environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDA_SUBDIR", "linux-aarch64")
        home = from_conda_forge("python-aarch64", ["python=3.12"], "run this on an aarch64 machine")
    folder = tmp_path_factory.mktemp("environment")
    (folder / "pyvenv.cfg").write_text(f"home = {home}/bin\ninclude-system-site-packages = false\n")
    (folder / "bin").mkdir()
    return emulate(folder / "bin/python", home / "bin/python3.12")


@pytest.fixture(scope="module")
def spark(python, emulate, wheel, tmp_path_factory):
    """Runs that Python, with the wheel installed and a driver that reports a GB10."""
    folder = tmp_path_factory.mktemp("home")
    nvml = ["-x", "c", "-shared", "-fPIC", ROOT / "tests/standins/nvml.c"]
    subprocess.run([CROSS, *nvml, "-o", folder / NVML_LIBRARY], check=True)
    settings = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    settings |= {"LD_LIBRARY_PATH": str(folder), **uv_environment()}
    settings |= {"STANDIN_GPUS": "12.1=NVIDIA GB10", "STANDIN_DRIVER": "580.65.06;13000"}

    def run(*arguments):
        return subprocess.run(
            [python, *arguments], cwd=folder, env=settings, capture_output=True, text=True
        )

    # Only torch's gigabytes are unpacked outside the emulator.
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
    subprocess.run([*uv, "pip", f"torch=={find_stack().torch}"], env=settings, check=True)
    for assembler in list(python.parents[1].glob("lib/*/site-packages/triton/*/nvidia/bin/ptxas*")):
        emulate(assembler, assembler.rename(assembler.with_suffix(".aarch64")))
    installed = run("-m", "pip", "install", "--only-binary=:all:", "--no-compile", wheel)
    assert installed.returncode == 0, installed.stderr
    assert run("-c", "import platform; print(platform.machine())").stdout == "aarch64\n"
    return run


def report_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_verify_passes_the_wheel_for_this_machines_gpu(spark, wheel):
    report = report_of(spark("-m", "archwheel", "verify", wheel, "--arch", "native", "--json"))
    assert report["verdicts"] == {"12.1": "runs"}
    assert {f"archwheel::{name}" for name in kernel_table()} <= {op["name"] for op in report["ops"]}


def test_verify_reads_x86_64_code_as_it_does_on_x86_64(spark, built_wheel):
    command = ["-m", "archwheel", "verify", built_wheel, "--json", "--kernels"]
    native = report_of(subprocess.run([sys.executable, *command], capture_output=True, text=True))
    assert native["ops"]
    assert report_of(spark(*command))["ops"] == native["ops"]


def test_the_ops_load_and_run_under_aarch64_torch(spark):
    result = spark("-I", ROOT / "tests/build/load_check.py")
    assert result.returncode == 0, result.stderr
    assert all(f"archwheel::{name}" in result.stdout for name in kernel_table())


def test_doctor_finds_native_code_for_every_op(spark):
    result = spark("-m", "archwheel", "doctor")
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(word in result.stdout for word in ["GB10", "sm_121", *kernel_table()])
