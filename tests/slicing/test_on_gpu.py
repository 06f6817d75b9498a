"""Slices on a real GPU of SM 8.0 or later. Without one, these skip."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from archwheel.arch.gpus import local_gpus
from archwheel.slicing import cut
from tests.slicing.samples import SOURCES, Layout, sliced_library

pytestmark = pytest.mark.skipif(not local_gpus().gpus, reason="needs a GPU")

# Prints each launch's error code, and what it wrote.
LAUNCH = """
import ctypes, sys
library, out = ctypes.CDLL(sys.argv[1]), ctypes.POINTER(ctypes.c_int)()
assert library.cudaMallocManaged(ctypes.byref(out), ctypes.c_size_t(4), 1) == 0
for name in sys.argv[2:]:
    out[0] = 0
    print(getattr(library, name)(out), library.cudaDeviceSynchronize(), out[0])
"""
NO_IMAGE = 209


def launch(library, loading, *names):
    command = [sys.executable, "-c", LAUNCH, library, *names]
    environment = os.environ | {"CUDA_MODULE_LOADING": loading}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return [tuple(map(int, line.split())) for line in lines]


@pytest.fixture(params=["LAZY", "EAGER"])
def loading(request):
    return request.param


@pytest.mark.parametrize("layout", [Layout(), Layout(rdc=True)], ids=str)
def test_a_slice_computes(maker, layout, loading, tmp_path):
    library, _ = sliced_library(maker.library(layout), tmp_path, "native", together=True)
    assert launch(library, loading, "launch_fill") == [(0, 0, 6)]


@pytest.fixture
def with_a_dead_unit(maker):
    """Its second unit has code for Turing and for Jetson Orin alone."""
    images = "-gencode=arch=compute_75,code=[sm_75,sm_87]"
    dead = maker.cuda(
        "-c", images, "-Donly_hopper=dead", "-Dlaunch_hopper=launch_dead", SOURCES / "hopper.cu"
    )
    return maker.library(Layout(), dead)


def test_a_kernel_with_no_image_fails_as_before(with_a_dead_unit, loading, tmp_path):
    library, _ = sliced_library(with_a_dead_unit, tmp_path, "native", together=True)
    for each in (with_a_dead_unit, library):
        assert launch(each, loading, "launch_dead", "launch_fill") == [(NO_IMAGE, 0, 0), (0, 0, 6)]


def test_an_empty_fatbin_harms_no_other(with_a_dead_unit, loading, tmp_path, monkeypatch):
    """A table project's slice has one for each variant that was cut."""
    rewritten = cut.rewritten

    def emptying(data, fatbins, kept):
        return rewritten(data, fatbins, {**kept, fatbins[-1]: ()})

    monkeypatch.setattr(cut, "rewritten", emptying)
    library, _ = sliced_library(with_a_dead_unit, tmp_path, "native", together=True)
    assert launch(library, loading, "launch_fill") == [(0, 0, 6)]


def test_torch_and_torchvision():
    pytest.importorskip("torchvision")
    subprocess.run([sys.executable, Path(__file__).with_name("compare_torch.py")], check=True)
