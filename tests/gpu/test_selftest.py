import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import archwheel
from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.evidence import read_runs
from archwheel.formats.manifest import (
    LIBRARY_PATH,
    MANIFEST_PATH,
    BuiltOp,
    BuiltVariant,
    installed_manifest,
)
from tests.gpu.library import CSRC, compile_library
from tests.gpu.variants import loadable, quantising
from tests.ops.calls import OPS

pytestmark = pytest.mark.skipif(installed_manifest() is None, reason="needs a compiled wheel")


def selftest(*options, **settings):
    """The exit code, the JSON, and the first GPU's results by (op, back end)."""
    command = [sys.executable, "-m", "archwheel", "selftest", "--json", *options]
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu, **settings}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    results = json.loads(done.stdout)["gpus"][0]["results"]
    return done.returncode, done.stdout, {(row["op"], row["backend"]): row for row in results}


def test_every_loadable_variant_passes_and_becomes_evidence(tmp_path):
    code, report, results = selftest("--speed")
    compiled = {(op, backend) for op in OPS for backend in loadable(op)}
    passed = {key for key, row in results.items() if row["status"] == "pass"}
    assert passed == compiled | {("sink_attention", "triton"), ("mxfp4_moe", "triton")}, report
    assert {key for key, row in results.items() if row["speed"]} == compiled
    assert all(each["rate_share"] > 0 for row in results.values() for each in row["speed"])
    moe = {backend: results["mxfp4_moe", backend]["cases"] for backend in loadable("mxfp4_moe")}
    plain = results["mxfp4_moe", "triton"]["cases"]
    assert [backend for backend, count in moe.items() if count > plain] == quantising()
    misfit = any(row["status"] == "missing" for row in results.values())
    assert misfit == (not compiled and torch.cuda.get_device_capability() >= (8, 0))
    assert code == misfit
    (tmp_path / "report.json").write_text(report)
    runs = read_runs(tmp_path / "report.json")
    assert {(run.op, f"cuda:{run.variant}") for run in runs} == compiled


def plant(site, nvcc, sm):
    """A copy of this installation whose library is planted.cpp around the real kernel."""
    shutil.copytree(Path(archwheel.__file__).parent, site / "archwheel")
    # The fallback is not in question here, and its compiles would take most of the time.
    (site / "triton.py").write_text("raise ImportError('left out')")
    sources = [CSRC / "fused_a_gemm/op.cpp", CSRC / "fused_a_gemm/sm80.cu"]
    sources.append(Path(__file__).with_name("planted.cpp"))
    compile_library(nvcc, sm, sources, site / LIBRARY_PATH)
    names = ("wrong", "faults", "sm80")
    op = BuiltOp(tuple(BuiltVariant(name, sm, None, (Image(sm),), {}) for name in names))
    manifest = replace(installed_manifest(), ops={"fused_a_gemm": op})
    (site / MANIFEST_PATH).write_text(manifest.to_json())


def test_a_planted_wrong_result_and_a_planted_fault_fail_alone(tmp_path, request):
    sm = Sm(*torch.cuda.get_device_capability())
    if sm < Sm(8, 0):
        pytest.skip("no kernel exists for this GPU")
    plant(tmp_path, shutil.which("nvcc") or request.getfixturevalue("nvcc"), sm)
    code, report, results = selftest(PYTHONPATH=str(tmp_path))
    wrong, faults, real = (
        results["fused_a_gemm", f"cuda:{name}"] for name in ("wrong", "faults", "sm80")
    )
    assert (code, json.loads(report)["ok"]) == (1, False)
    assert (wrong["status"], faults["status"], real["status"]) == ("fail", "fail", "pass"), report
    assert "relative error" in wrong["detail"]
    assert "illegal memory access" in faults["detail"]
    assert [run["variant"] for run in json.loads(report)["runs"]] == ["sm80"]
