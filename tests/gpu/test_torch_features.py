"""What every op promises as a torch op, on every compiled variant and on Triton."""

import threading

import pytest
import torch

from archwheel import ops
from archwheel.selftest.cases import assert_close
from archwheel.triton_kernels.configs import TRITON_OPS
from tests.gpu.variants import loadable
from tests.ops.calls import (
    FIRST_ARGUMENT,
    OPS,
    call,
    expected,
    forget_choices,
    opaque_arguments,
    small_inputs,
    unnamed_faults,
)

COMPILED = [(op, backend) for op in OPS for backend in loadable(op)]
BEST = [(op, backend) for op in OPS for backend in loadable(op)[:1]]
each_backend = pytest.mark.parametrize(
    ("op", "backend"), COMPILED + [(op, "triton") for op in TRITON_OPS]
)


def overwrite(inputs, others):
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor):
            value.copy_(others[name])


@each_backend
def test_a_graph_replays_with_changed_inputs(op, backend, monkeypatch):
    forget_choices(monkeypatch)
    inputs = small_inputs(op, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first, second = (call(op, inputs, backend=backend) for _ in range(2))
    for seed in (1, 2):
        overwrite(inputs, small_inputs(op, "cuda", seed=seed))
        if op == "sink_attention":
            inputs["seqlens_k"] -= 7 * seed
            inputs["cu_seqlens_q"][1] -= 1
        graph.replay()
        assert_close(first, expected(op, inputs))
        assert torch.equal(first, second)


@each_backend
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_the_call_runs_on_the_current_stream_and_never_waits(op, backend):
    inputs, later = small_inputs(op, "cuda"), small_inputs(op, "cuda", seed=1)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(op, inputs, backend=backend)
        torch.cuda._sleep(50_000_000)  # on any other stream, the op would see the old inputs
        overwrite(inputs, later)
        torch.cuda.set_sync_debug_mode("error")
        try:
            result = call(op, inputs, backend=backend)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    stream.synchronize()
    assert_close(result, expected(op, later))


@pytest.mark.parametrize(("op", "backend"), COMPILED)
def test_threads_on_their_own_streams_do_not_disturb_each_other(op, backend):
    batches = [small_inputs(op, "cuda", seed=seed) for seed in range(4)]
    alone = [call(op, inputs, backend=backend) for inputs in batches]
    torch.cuda.synchronize()
    results = {}

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            results[index] = [call(op, batches[index], backend=backend) for _ in range(25)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    assert all(torch.equal(each, alone[index]) for index in range(4) for each in results[index])


@each_backend
def test_each_bad_argument_is_named_on_first_use_and_later(op, backend, monkeypatch):
    forget_choices(monkeypatch)
    inputs = small_inputs(op, "cuda")
    for _ in range(2):
        assert unnamed_faults(op, inputs, backend) == []
        assert_close(call(op, inputs, backend=backend), expected(op, inputs))


@each_backend
def test_an_empty_batch(op, backend):
    inputs = small_inputs(op, "cuda", size=0)
    for _ in range(2):
        assert call(op, inputs, backend=backend).shape == expected(op, inputs).shape


@each_backend
def test_parameters_are_fine_without_grad_mode_and_out_counts_as_changed(op, backend):
    inputs = small_inputs(op, "cuda")
    out = torch.zeros_like(call(op, inputs, backend=backend))
    inputs[FIRST_ARGUMENT[op]].requires_grad_()
    version = out._version
    with torch.no_grad():
        assert call(op, inputs, out=out, backend=backend) is out
        assert_close(out, expected(op, inputs))
    assert out._version > version
    with torch.inference_mode():
        assert torch.equal(call(op, inputs, out=torch.empty_like(out), backend=backend), out)


@pytest.mark.parametrize(("op", "backend"), BEST)
def test_opcheck(op, backend):
    *arguments, _ = opaque_arguments(op, small_inputs(op, "cuda"), backend)
    flat = [each for value in arguments for each in (value if type(value) is list else [value])]
    reports = [
        torch.library.opcheck(getattr(torch.ops.archwheel_dispatch, op), (*arguments, backend)),
        torch.library.opcheck(getattr(torch.ops.archwheel, op), (*flat, backend.split(":")[1])),
    ]
    assert {outcome for report in reports for outcome in report.values()} == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore::archwheel.ops.FallbackWarning")
@pytest.mark.parametrize("options", [{"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_inductor_compiles_all_three_in_one_graph_as_the_first_call(options, monkeypatch):
    forget_choices(monkeypatch)

    def model(attention, gemm, moe):
        out = torch.empty_like(moe["x"])
        ops.mxfp4_moe(**moe, out=out)
        return ops.sink_attention(**attention), ops.fused_a_gemm(**gemm), out

    compiled = torch.compile(model, fullgraph=True, **options)
    dynamic = "dynamic" in options
    for seed, size in enumerate([5, 7, 19] if dynamic else [5, 5, 5]):
        batches = [small_inputs(op, "cuda", size, seed) for op in OPS]
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            results = compiled(*batches)
        for op, inputs, result in zip(OPS, batches, results, strict=True):
            assert_close(result, expected(op, inputs))
    torch.compiler.reset()
