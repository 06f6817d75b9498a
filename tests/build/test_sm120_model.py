"""The model of the 12.x instruction, which tests/gpu runs, against CUTLASS's traits."""

import subprocess

from archwheel.build.fetch import from_pypi
from tests.build.toy_tree import ROOT

CUTLASS = "nvidia-cutlass==4.2.0.0"


def test_it_agrees_with_cutlass_and_no_wrong_reading_does(toolkit, tmp_path):
    cutlass = from_pypi("headers", [CUTLASS]) / "cutlass_library/source/include"
    folders = [cutlass, toolkit.root / "include", toolkit.root / "include/cccl"]
    source, program = ROOT / "tests/gpu/sm120_model/against_cutlass.cpp", tmp_path / "program"
    includes = [f"-isystem{folder}" for folder in folders]
    subprocess.run(["g++", "-std=c++17", *includes, source, "-o", program], check=True)
    lines = subprocess.check_output([program], text=True).splitlines()
    right, *planted = [tuple(map(int, line.split())) for line in lines]
    assert right == (0, 0)
    assert planted and all(wrong_sums for _, wrong_sums in planted)
    assert any(wrong_places for wrong_places, _ in planted)
