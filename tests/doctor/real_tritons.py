"""doctor's verdict beside a real compile. It downloads, so only `nox -s old_triton` runs it."""

import json
import os
import subprocess
import sys

import pytest

from archwheel.build.fetch import uv_environment

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

@triton.jit
def kernel(out):
    triton.language.store(out, 1.0)

triton.compile(ASTSource(kernel, {"out": "*fp32"}), target=GPUTarget("cuda", 121, 32))
"""
PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.fixture
def with_triton(tmp_path):
    def install(version):
        variables = os.environ | uv_environment()
        command = [sys.executable, "-m", "uv", "pip", "install", "--target", tmp_path / "site"]
        subprocess.run([*command, f"triton=={version}"], env=variables, check=True)
        path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
        return variables | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(tmp_path / "cache")}

    return install


def triton_problems(variables):
    command = [sys.executable, "-m", "archwheel", "doctor", "--arch", "8.6;12.1", "--json"]
    report = json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE).stdout)
    assert report["triton"]["8.6"]["ok"]
    return [problem for problem in report["problems"] if problem["code"] == "triton"]


def compiles(variables, tmp_path):
    (tmp_path / "compile.py").write_text(COMPILE)
    return subprocess.run([sys.executable, tmp_path / "compile.py"], env=variables).returncode == 0


def test_3_6_0_passes(with_triton, tmp_path):
    variables = with_triton("3.6.0")
    assert triton_problems(variables) == []
    assert compiles(variables, tmp_path)


def test_3_5_1_fails_until_the_printed_fix_is_run(with_triton, tmp_path):
    variables = with_triton("3.5.1")
    (problem,) = triton_problems(variables)
    assert "Triton 3.5.1 (ptxas 12.8) does not know sm_121a" in problem["message"]
    assert not compiles(variables, tmp_path)

    fix = problem["fix"].replace("~/", f"{tmp_path}/")
    shell = ["sh", "-c", f'{fix} && "$0" -c "$1"', sys.executable, PRINT_ENVIRONMENT]
    output = subprocess.run(shell, env=variables, stdout=subprocess.PIPE, check=True).stdout
    mended = json.loads(output.splitlines()[-1])
    assert triton_problems(mended) == []
    assert compiles(mended, tmp_path)
