"""Dispatch on a real GPU. Run it with a wheel that fits, and with one that does not."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from archwheel import ops
from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.manifest import installed_manifest
from archwheel.ops import loader
from archwheel.selftest.cases import (
    assert_close,
    attention_inputs,
    gemm_inputs,
    moe_inputs,
    random_checkpoint,
)
from tests.ops.calls import OPS, call, expected, forget_choices, small_inputs

MANIFEST = installed_manifest()
pytestmark = pytest.mark.skipif(MANIFEST is None, reason="needs a compiled wheel")
each_op = pytest.mark.parametrize("op", [op for op in OPS if MANIFEST and op in MANIFEST.ops])
FALLBACK = {"sink_attention": "triton", "mxfp4_moe": "triton", "fused_a_gemm": "reference"}


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    forget_choices(monkeypatch)


def this_sm():
    return Sm(*torch.cuda.get_device_capability())


def fits(op):
    return bool(MANIFEST.ops[op].variants_for(this_sm()))


@pytest.fixture
def foreign_wheel(op, monkeypatch):
    """The installed wheel if it does not fit this GPU; else the same, labelled for another."""
    if this_sm() < Sm(8, 0):
        pytest.skip("no wheel has kernels for this GPU")
    if fits(op):
        other = (Image.from_name("sm_120a" if this_sm().major == 8 else "sm_86"),)
        variants = tuple(replace(each, images=other) for each in MANIFEST.ops[op].variants)
        manifest = replace(MANIFEST, ops={op: replace(MANIFEST.ops[op], variants=variants)})
        setup = replace(loader.setup(), manifest=manifest)
        monkeypatch.setattr(loader, "setup", lambda: setup)


@each_op
def test_a_fitting_wheel_runs_its_best_variant_silently(op, monkeypatch):
    if not fits(op):
        pytest.skip("the installed wheel does not fit this GPU")
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    choice = ops.support(op)
    assert (choice.backend, choice.rejected) == ("cuda", ())
    assert choice.variant == MANIFEST.ops[op].variants_for(this_sm())[0].name
    inputs = small_inputs(op, "cuda")
    with warnings.catch_warnings(action="error"):
        result = call(op, inputs)
    assert torch.equal(result, call(op, inputs, backend=f"cuda:{choice.variant}"))


@each_op
def test_a_foreign_wheel_explains_once_and_falls_back(op, foreign_wheel):
    inputs = small_inputs(op, "cuda")
    with pytest.warns(ops.FallbackWarning) as caught:
        results = [call(op, inputs) for _ in range(3)]
    (warning,) = (each for each in caught if each.category is ops.FallbackWarning)
    assert f"not built for this GPU (SM {this_sm()})" in str(warning.message)
    assert f"--arch {this_sm()}" in str(warning.message) or "install" in str(warning.message)
    assert Path(warning.filename).name == "calls.py"
    assert ops.support(op).backend == FALLBACK[op]
    for result in results:
        assert_close(result, expected(op, inputs))


@each_op
def test_strict_mode_and_forcing_refuse_a_foreign_wheel(op, foreign_wheel, monkeypatch):
    inputs = small_inputs(op, "cuda")
    with pytest.raises(ops.BackendError, match="cuda: this wheel was not built for this GPU"):
        call(op, inputs, backend="cuda")
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    with pytest.raises(ops.BackendError, match="ARCHWHEEL_STRICT forbids"):
        call(op, inputs)
    assert_close(call(op, inputs, backend=FALLBACK[op]), expected(op, inputs))


@each_op
def test_the_first_step_down_may_happen_inside_a_capture(op, foreign_wheel):
    inputs = small_inputs(op, "cuda", dtype=torch.bfloat16)
    ops.fused_a_gemm(**gemm_inputs(17, 64, 64))  # cuBLAS itself must start outside a capture
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(ops.FallbackWarning), torch.cuda.graph(graph):
        result = call(op, inputs)
    graph.replay()
    assert_close(result, expected(op, inputs))


def test_the_raw_op_of_a_foreign_wheel_explains_itself_and_spares_the_context():
    if not hasattr(torch.ops.archwheel, "fused_a_gemm") or fits("fused_a_gemm"):
        pytest.skip("needs fused_a_gemm compiled for other GPUs only")
    x, weight = gemm_inputs(1, 64, 64).values()
    with pytest.raises(RuntimeError, match="not built for this GPU"):
        torch.ops.archwheel.fused_a_gemm(x, weight, torch.empty_like(x), "sm80")
    assert (x + 1).isfinite().all()


@pytest.mark.parametrize("op", ["sink_attention", "mxfp4_moe"])
def test_the_reference_refuses_a_capture_and_leaves_it_valid(op):
    inputs = small_inputs(op, "cuda", dtype=torch.float32)
    counter = torch.zeros((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ops.BackendError, match=r"(?s)cannot be captured.*not float32"):
            call(op, inputs)
        counter += 1
    graph.replay()
    assert counter == 1


@pytest.mark.parametrize(
    ("op", "make", "backend"),
    [
        ("fused_a_gemm", lambda: gemm_inputs(4, 100, 64), "reference"),
        ("sink_attention", lambda: attention_inputs([(9, 40)], head_dim=80), "triton"),
        ("sink_attention", lambda: attention_inputs([(9, 40)], head_dim=256), "reference"),
        ("mxfp4_moe", lambda: small_inputs("mxfp4_moe", "cuda", dtype=torch.float32), "reference"),
    ],
)
def test_an_uncovered_call_steps_down_with_that_reason(op, make, backend):
    inputs = make()
    reason = f"(?s)slower {backend} back end.*cuda: this shape or dtype is not covered"
    with pytest.warns(ops.FallbackWarning, match=reason):
        assert_close(call(op, inputs), expected(op, inputs))


def test_more_experts_a_token_than_the_kernels_take_step_down_after_a_native_call():
    experts = ops.Mxfp4Experts.from_checkpoint(*random_checkpoint(40, 64, 32))
    if ops.support("mxfp4_moe").variant:
        ops.mxfp4_moe(**moe_inputs(3, experts, dtype=torch.float16))
    inputs = moe_inputs(3, experts, top_k=33, dtype=torch.float16)
    with pytest.warns(ops.FallbackWarning, match="not 40 and 33"):
        assert_close(ops.mxfp4_moe(**inputs), expected("mxfp4_moe", inputs))


def test_more_than_16_rows_go_to_torch_mm_silently(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_STRICT", "1")
    x, weight = gemm_inputs(17, 128, 192).values()
    if ops.support("fused_a_gemm").variant:
        ops.fused_a_gemm(x[:16], weight)
    with warnings.catch_warnings(action="error"):
        assert torch.equal(ops.fused_a_gemm(x, weight), torch.mm(x, weight.T))
    with pytest.raises(ops.BackendError, match="at most 16 rows"):
        ops.fused_a_gemm(x, weight, backend="cuda")


@each_op
@pytest.mark.filterwarnings("ignore::archwheel.ops.FallbackWarning")
def test_the_tensors_device_decides_not_the_current_one(op):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for index in range(torch.cuda.device_count()):
        inputs = small_inputs(op, f"cuda:{index}")
        assert_close(call(op, inputs), expected(op, inputs))
    assert torch.cuda.current_device() == 0


def run_alone(script, tmp_path, **settings):
    """In a process with an empty home, no compiler to find, and no way to import the tools."""
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment.pop("CC", None)
    environment |= {"HOME": str(tmp_path), "PATH": "", "PYTHONPATH": paths, **settings}
    preamble = "import sys, warnings\nfrom tests.ops.calls import *\n"
    command = [sys.executable, "-c", preamble + script]
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_native_ops_need_no_compiler_or_cache_even_when_first_called_in_a_capture(tmp_path):
    native = [op for op in MANIFEST.ops if fits(op)]
    if not native:
        pytest.skip("the installed wheel does not fit this GPU")
    script = f"""
assert not torch.cuda.is_initialized()
for op in {native}:
    inputs, graph = small_inputs(op, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(op, inputs)
    graph.replay()
    cases.assert_close(result, expected(op, inputs))
assert "archwheel.ops.triton_launch" not in sys.modules
"""
    run_alone(script, tmp_path, ARCHWHEEL_STRICT="1")
    # The driver keeps its own cache there for PTX.
    assert {path.name for path in tmp_path.iterdir()} <= {".nv"}


def test_a_triton_with_no_c_compiler_is_a_rejected_back_end(tmp_path):
    script = """
inputs = cases.attention_inputs([(9, 40)], head_dim=80, dtype=torch.float16)
cases.assert_close(ops.sink_attention(**inputs), expected("sink_attention", inputs))
"""
    warning = run_alone(script, tmp_path).stderr
    assert warning.count("FallbackWarning") == 1
    assert "slower reference back end" in warning
    assert "C compiler" in warning
    assert "Fix: " in warning
