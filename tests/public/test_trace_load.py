"""The traced op names of published libraries, against those that torch has after loading them."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.trace import trace_library
from archwheel.build.fetch import uv_environment
from tests.trace.samples import LIST_OPS

TORCH = "torch==2.14.0"  # loads all of these
LIBRARIES = [
    ("torchvision==0.29.1", "torchvision/_C_stable.so"),
    ("vllm==0.35.0", "vllm/_C_stable_libtorch.abi3.so"),
    ("vllm==0.35.0", "vllm/_moe_C_stable_libtorch.abi3.so"),
    ("sglang-kernel==0.4.10", "sgl_kernel/sm90/common_ops.abi3.so"),
]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    for command in (
        ["venv", "-p", sys.executable, folder],
        ["pip", "install", "-p", folder, TORCH],
    ):
        uv = [sys.executable, "-m", "uv", "--quiet", *command]
        subprocess.run(uv, env=os.environ | uv_environment(), check=True)
    return folder / "bin/python"


def stand_in_for_driver(library, folder):
    """Loading needs the driver's symbols, though it calls none of them."""
    names = [
        s.name for s in library.dynamic_symbols if not s.defined and re.match("cu[A-Z]", s.name)
    ]
    source = "".join(f"int {name}(void) {{ return 100; }}\n" for name in names)
    command = ["g++", "-x", "c", "-shared", "-fPIC", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(("requirement", "name"), LIBRARIES)
def test_names_are_those_of_a_real_load(public_wheel, python, tmp_path, requirement, name):
    with zipfile.ZipFile(public_wheel(requirement)) as wheel:
        wheel.extractall(tmp_path, [each for each in wheel.namelist() if ".libs/" in each])
        path = Path(wheel.extract(name, tmp_path))
    library = Elf(path.read_bytes())
    stand_in_for_driver(library, tmp_path)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    loaded = json.loads(subprocess.check_output([python, "-c", LIST_OPS, path], env=environment))
    trace = trace_library(library)
    assert loaded
    assert set(loaded) == {op.name for op in trace.ops} | trace.declared
