"""An eager call of several kernels goes through a kept CUDA graph, which nobody should notice."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.cuda.green_contexts import GreenContext

from archwheel import ops
from archwheel.selftest import cases
from tests.gpu.variants import loadable
from tests.ops.calls import call, expected

SWITCH = "ARCHWHEEL_LAUNCH_GRAPHS"
VARIANTS = [(op, each) for op in ("sink_attention", "mxfp4_moe") for each in loadable(op)]
each_variant = pytest.mark.parametrize(("op", "backend"), VARIANTS)


def batches(op):
    """Each takes several launches, and neighbours share their kernels but not their grids."""
    if op == "mxfp4_moe":
        experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint(8, 128, 96))
        return [cases.moe_inputs(n, experts, seed=n) for n in (9, 20, 13, 40, 700, 100)]
    lengths = [[(1, 3000)] * n for n in (20, 37)]
    # With few sequences, sm90a decodes in clusters whose size follows the number of keys.
    lengths += [[(n, n + 5), (1, keys)] for keys in (300, 600, 1100) for n in (70, 200)]
    lengths += [[(40, 9000), *[(1, 2000)] * 30]]
    return [cases.attention_inputs(each, seed=seed) for seed, each in enumerate(lengths)]


def kernels_and_launches(run, folder):
    """Kernels that one driver call launched share their correlation id."""
    run()
    with torch.profiler.profile(acc_events=True) as profile:
        run()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(folder / "trace.json"))
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    ids = [event["args"]["correlation"] for event in events if event.get("cat") == "kernel"]
    return len(ids), len(set(ids))


@each_variant
def test_a_call_is_one_launch_unless_turned_off(op, backend, monkeypatch, tmp_path):
    calls = batches(op)

    def run():
        for inputs in calls:
            call(op, inputs, backend=backend)

    monkeypatch.delenv(SWITCH, raising=False)
    kernels, launches = kernels_and_launches(run, tmp_path)
    assert launches == len(calls) <= kernels // 2
    monkeypatch.setenv(SWITCH, "0")
    assert kernels_and_launches(run, tmp_path) == (kernels, kernels)


@each_variant
@pytest.mark.parametrize("threads", [1, 4])
def test_calls_that_queue_on_one_stream_keep_their_arguments(op, backend, threads, monkeypatch):
    calls = batches(op)
    monkeypatch.setenv(SWITCH, "0")
    one_by_one = [call(op, inputs, backend=backend) for inputs in calls]
    monkeypatch.delenv(SWITCH)
    torch.cuda._sleep(200_000_000)
    with ThreadPoolExecutor(threads) as pool:
        queued = list(pool.map(lambda inputs: call(op, inputs, backend=backend), calls * 10))
    assert all(map(torch.equal, queued, one_by_one * 10))
    for inputs, result in zip(calls, one_by_one, strict=True):
        cases.assert_close(result, expected(op, inputs))


@each_variant
def test_each_call_may_read_the_last_ones_output(op, backend):
    name = "x" if op == "mxfp4_moe" else "q"

    def chain(inputs, after_each):
        for _ in range(6):
            inputs = inputs | {name: call(op, inputs, backend=backend)}
            after_each()
        return inputs[name]

    for inputs in batches(op):
        one_at_a_time = chain(inputs, torch.cuda.synchronize)
        assert one_at_a_time.isfinite().all()
        torch.cuda._sleep(5_000_000)
        assert torch.equal(chain(inputs, lambda: None), one_at_a_time)


@each_variant
def test_a_new_streams_first_call_leaves_another_threads_capture_whole(op, backend, monkeypatch):
    inputs = batches(op)[0]
    wanted = call(op, inputs, backend=backend)
    stream, out = torch.cuda.Stream(priority=-1), torch.zeros_like(wanted)

    def eager():
        with torch.cuda.stream(stream):
            call(op, inputs, out=out, backend=backend)

    # torch itself cannot grow a stream's memory pool during a capture.
    monkeypatch.setenv(SWITCH, "0")
    eager()
    monkeypatch.delenv(SWITCH)
    torch.cuda.synchronize()
    out.zero_()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()), ThreadPoolExecutor() as pool:
        graph.capture_begin()
        try:
            captured = call(op, inputs, backend=backend)
            pool.submit(eager).result()
            pool.submit(eager).result()
        finally:
            graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()
    assert torch.equal(out, wanted)
    assert torch.equal(captured, wanted)


# torch 2.10 gives out no such stream. A skip for each variant would keep it from being recorded.
@pytest.mark.parametrize(("op", "backend"), VARIANTS if hasattr(GreenContext, "Stream") else [])
def test_a_green_contexts_stream_gets_plain_launches(op, backend, tmp_path):
    inputs = batches(op)[0]
    context = GreenContext.create(num_sms=8, device_id=0)
    out = torch.zeros_like(call(op, inputs, backend=backend))
    torch.cuda.synchronize()
    with torch.cuda.stream(context.Stream()):
        counts = kernels_and_launches(lambda: call(op, inputs, out=out, backend=backend), tmp_path)
    assert counts == (2, 2)
    cases.assert_close(out, expected(op, inputs))


MANY_STREAMS = """
import ctypes, torch
from archwheel import ops
from archwheel.selftest.cases import attention_inputs

inputs = attention_inputs([(70, 70), (1, 300)])
wanted = ops.sink_attention(**inputs, backend="cuda")
for _ in range(300):
    handle = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), 0) == 0
    out = torch.zeros_like(wanted)
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        ops.sink_attention(**inputs, out=out, backend="cuda")
    assert torch.equal(out, wanted)
"""


@pytest.mark.skipif(not loadable("sink_attention"), reason="needs a compiled variant")
def test_more_streams_than_there_are_graphs_for():
    """In a process of its own, which it leaves with no room for more graphs."""
    result = subprocess.run([sys.executable, "-c", MANY_STREAMS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
