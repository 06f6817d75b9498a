"""A result must not depend on what else the GPU is doing, or on how much of it a call gets."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import pytest
import torch

from archwheel import ops
from archwheel.selftest import cases
from archwheel.selftest.contention import busy_streams, count_changed, torch_load
from archwheel.triton_kernels.configs import TRITON_OPS
from tests.gpu.few_sms import stream_on
from tests.gpu.variants import loadable, quantising
from tests.ops.calls import OPS, call, expected

COMPILED = [(op, backend) for op in OPS for backend in loadable(op)]
each_variant = pytest.mark.parametrize(("op", "backend"), COMPILED)


@cache
def batches(op):
    """Between them they reach each of the op's kernels, and go round its rings many times."""
    if op == "fused_a_gemm":
        sizes = [(1, 2112, 7168), (16, 2112, 7168), (7, 5120, 2880), (12, 4096, 4096)]
        return [cases.gemm_inputs(*each) for each in [*sizes, (3, 7168, 384)]]
    if op == "mxfp4_moe":
        experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint(16, 1440, 1440))
        return [cases.moe_inputs(n, experts, seed=n) for n in (1, 5, 30, 90, 600)]
    ragged = [(1, 1 + 997 * index % 3000) for index in range(40)]
    drafts = [[(queries, 5000), (2, 900), (queries, 3000)] for queries in (3, 6)]
    lengths = [[(1, 9000)], ragged, [(300, 2000), (1, 700), (4, 90)], *drafts]
    windowed = cases.attention_inputs([(900, 900)], window=128)
    narrow = cases.attention_inputs([(200, 900), *ragged], float8=True)
    return [*map(cases.attention_inputs, lengths), windowed, narrow]


@cache
def batches_for(op, backend):
    if op != "mxfp4_moe" or backend not in quantising():
        return batches(op)
    experts = batches(op)[0]["experts"]
    return batches(op) + [cases.mxfp8_inputs(experts, backend, more_tokens=n) for n in (0, 300)]


def calls_of(op, backend):
    return [partial(call, op, inputs, backend=backend) for inputs in batches_for(op, backend)]


@pytest.mark.parametrize(("op", "backend"), COMPILED + [(op, "triton") for op in TRITON_OPS])
def test_busy_streams_give_the_bits_of_a_quiet_run(op, backend):
    load = torch_load() * 3
    for other in OPS:
        load += calls_of(other, "cuda") if other != op and loadable(other) else []
    replays = 3 if backend == "triton" else 60
    assert count_changed(calls_of(op, backend), load, busy_streams(), replays) == 0


@each_variant
def test_a_few_sms_give_the_bits_of_the_whole_gpu(op, backend):
    calls = calls_of(op, backend)
    whole = [each() for each in calls]
    streams = [stream_on(16) for _ in range(3)]
    with torch.cuda.stream(streams[0]):
        assert all(torch.equal(each(), wanted) for each, wanted in zip(calls, whole, strict=True))
    assert count_changed(calls, calls, streams, replays=3) == 0


@each_variant
def test_two_sms_with_no_large_clusters_are_enough(op, backend):
    wanted = [expected(op, inputs) for inputs in batches_for(op, backend)]
    calls, streams = calls_of(op, backend), [stream_on(2, large_clusters=False) for _ in range(2)]
    with torch.cuda.stream(streams[0]):
        results = [each() for each in calls]
    torch.cuda.synchronize()
    for result, exact in zip(results, wanted, strict=True):
        cases.assert_close(result, exact)
    assert count_changed(calls, calls, streams, replays=1) == 0


@each_variant
def test_threads_that_queue_on_one_stream_keep_their_arguments(op, backend):
    calls = calls_of(op, backend)
    one_by_one = [each() for each in calls]
    torch.cuda._sleep(200_000_000)
    with ThreadPoolExecutor(4) as pool:
        queued = list(pool.map(lambda each: each(), calls * 10))
    torch.cuda.synchronize()
    assert all(map(torch.equal, queued, one_by_one * 10))
