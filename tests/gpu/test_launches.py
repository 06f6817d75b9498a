"""How kernels reach the GPU, and what a caller sees when they cannot."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from cuda.bindings import runtime

from archwheel import ops
from archwheel.ops import gemm
from archwheel.selftest import cases
from tests.gpu.variants import loadable
from tests.ops.calls import OPS, call, small_inputs

HERE = Path(__file__).parent
needs_kernels = pytest.mark.skipif(not loadable("mxfp4_moe"), reason="needs a compiled variant")
each_variant = pytest.mark.parametrize(
    ("op", "backend"), [(op, backend) for op in OPS for backend in loadable(op)]
)


def early_starts(run):
    """For each edge between the kernels of `run`, whether the second may start early."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        result = run()
    graph.replay()
    count = runtime.cudaGraphGetEdges(graph.raw_cuda_graph())[-1]
    edges = runtime.cudaGraphGetEdges(graph.raw_cuda_graph(), count)[-2]
    return {bool(edge.type) for edge in edges}, result.clone()


@each_variant
@pytest.mark.skipif(torch.version.cuda < "13", reason="CUDA 12 gives no edge types by that call")
def test_dependent_launch_can_be_turned_off(op, backend, monkeypatch):
    inputs = small_inputs(op, "cuda")
    (choice,) = (
        each
        for each in ops.dispatcher.loadable_variants(op, torch.device("cuda"))
        if backend == f"cuda:{each.variant}"
    )

    def twice():
        call(op, inputs, backend=backend)
        return call(op, inputs, backend=backend)

    monkeypatch.delenv("ARCHWHEEL_DEPENDENT_LAUNCH", raising=False)
    by_default, result = early_starts(twice)
    monkeypatch.setenv("ARCHWHEEL_DEPENDENT_LAUNCH", "0")
    monkeypatch.setenv("ARCHWHEEL_LAUNCH_GRAPHS", "0")
    turned_off, serial_result = early_starts(twice)
    assert (by_default, turned_off) == ({choice.image.sm.major >= 9}, {False})
    assert torch.equal(result, serial_result)


@needs_kernels
@pytest.mark.parametrize("op", ["mxfp4_moe", "sink_attention"])
def test_no_memory_for_scratch_is_torchs_own_error_and_quiet(op, capfd):
    if op == "mxfp4_moe":
        inputs = small_inputs(op, "cuda", size=400_000)
    else:
        inputs = cases.attention_inputs([(32, 60000)], head_dim=128)
    out = call(op, inputs)
    wanted = out.clone()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    hoard = []
    try:
        with pytest.raises(torch.OutOfMemoryError):
            while True:  # what is free inside the segments that torch already holds
                hoard.append(torch.empty(2 << 20, dtype=torch.uint8, device="cuda"))
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
            call(op, inputs, out=out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert capfd.readouterr().err == ""
    assert torch.equal(call(op, inputs, out=out.zero_()), wanted)


@needs_kernels
def test_a_failed_launch_is_raised_and_not_run_again(monkeypatch):
    inputs, tries = small_inputs("fused_a_gemm", "cuda"), []
    ops.fused_a_gemm(**inputs)

    def fail(*arguments):
        tries.append(arguments)
        raise RuntimeError("launching a kernel failed")

    monkeypatch.setattr(gemm, "compiled_op", lambda name: fail)
    with pytest.raises(RuntimeError, match="launching a kernel failed"):
        ops.fused_a_gemm(**inputs)
    assert len(tries) == 1


@needs_kernels
def test_a_wait_for_a_block_that_never_comes_ends_in_an_error(tmp_path, request):
    nvcc = shutil.which("nvcc") or request.getfixturevalue("nvcc")
    arch = "-arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    flags = ["-std=c++20", arch, f"-I{HERE.parents[1] / 'csrc'}", "-o", tmp_path / "wait"]
    subprocess.run([nvcc, *flags, HERE / "endless_wait.cu"], check=True)
    done = subprocess.run([tmp_path / "wait"], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["cudaSuccess", "cudaErrorLaunchFailure"]
