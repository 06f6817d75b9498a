"""The compiled ops' device and scratch memory, under the real torch with only the GPUs faked."""

import subprocess
from pathlib import Path

import pytest
import torch

from archwheel.ops.library import raise_cause

CSRC = Path(__file__).parents[2] / "csrc"


@pytest.fixture(scope="module")
def on_the_second_gpu(tmp_path_factory, toolkit):
    program, folder = tmp_path_factory.mktemp("two-gpus") / "main", Path(torch.__file__).parent
    sources = [Path(__file__).with_name("two_gpus.cpp"), CSRC / "common/context.cpp"]
    flags = ["-std=c++20", "-DUSE_CUDA", f"-I{CSRC}", f"-I{folder}/include"]
    flags += [f"-I{toolkit.root}/include", "-rdynamic", f"-L{folder}/lib"]
    flags += [f"-Wl,-rpath,{folder}/lib,--allow-shlib-undefined", toolkit.cudart, "-ldl"]
    flags += ["-ltorch_cuda", "-ltorch_cpu", "-lc10_cuda", "-lc10"]
    flags += [f"-Wl,-rpath,{toolkit.cudart.parent}"]
    subprocess.run(["g++", *sources, *flags, "-o", program], check=True)
    return subprocess.run([program], capture_output=True, text=True, check=True)


def test_scratch_and_launches_go_to_the_tensors_gpu(on_the_second_gpu):
    first, _, last = on_the_second_gpu.stdout.splitlines()
    assert (first, last) == ("scratch on 1, launches on 1", "torch is back on 0")


def test_no_memory_for_scratch_is_quiet_and_becomes_torchs_error(on_the_second_gpu):
    assert on_the_second_gpu.stderr == ""
    error = RuntimeError(on_the_second_gpu.stdout.splitlines()[1])
    with pytest.raises(torch.OutOfMemoryError, match=f"{2**40} bytes of scratch"):
        raise_cause(error, lambda: None, torch.empty(0, device="meta"))
