"""Where a decode step's time goes on the GPU, from vLLM's own torch profiler."""

import gzip
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks.serving.client import post, seconds_to_complete
from benchmarks.serving.server import Server, ServerError
from benchmarks.serving.workload import Batch, Workload

IDLE = "idle time under the profiler"
OTHER = "norms, RoPE, sampling and the rest"
# A kernel belongs to the first part that matches its name.
PARTS = {
    "cache write": r"write_kernel|reshape_and_cache",
    "attention": r"sink_attention|flash|fmha|attention|attn",
    "experts, with routing": r"moe|matmul_ogs|^_matmul|humming|marlin|topk|routing(?!_norm)|swiglu"
    r"|bitmatrix|ragged|expert|^_reduce",
    "projections, router and head": r"fused_a_gemm|routing_norm|nvjet|gemm|gemv|cublas|splitk",
}
_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
# vLLM names a step by its requests, and their tokens, in prefill and then in decode.
_STEP = re.compile(r"execute_context_(\d+)\(\d+\)_generation_(\d+)\(")


def kernel_microseconds(server: Server, workload: Workload, batch: Batch) -> dict[str, float]:
    """For each kernel and for IDLE, the mean of a step in which the whole batch decodes."""
    post(server, "/start_profile")
    seconds_to_complete(server, workload.prompts(batch), workload.profiled_steps.stop + 1)
    post(server, "/stop_profile")
    trace = next(server.traces.glob("*.json.gz"), None)
    if trace is None:
        raise ServerError("its profiler wrote no trace")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    trace.unlink()
    steps = count_decode_steps(events, batch.requests)
    return {name: total / steps for name, total in split_time(events).most_common()}


def count_decode_steps(events: Iterable[Mapping[str, Any]], requests: int) -> int:
    """Refuses a trace with any other step, whose time would pass for decode's."""
    names = (event["name"] for event in events if event.get("cat") == "user_annotation")
    steps = [(int(step[1]), int(step[2])) for step in map(_STEP.match, names) if step]
    if set(steps) != {(0, requests)}:
        raise ServerError(
            f"the profile should hold only steps in which {requests} requests decode, but its "
            f"requests in prefill and decode are {sorted(set(steps))}; raise `settling_steps`"
        )
    return len(steps)


def split_time(events: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """Sums to the whole span: time in which kernels overlap goes to the one that began first."""
    work = sorted((e["ts"], e["dur"], e["name"]) for e in events if e.get("cat") in _GPU_WORK)
    totals: Counter[str] = Counter()
    busy_until = work[0][0] if work else 0
    for start, duration, name in work:
        totals[IDLE] += max(0, start - busy_until)
        totals[name] += max(0, start + duration - max(start, busy_until))
        busy_until = max(busy_until, start + duration)
    return totals


def by_part(kernels: Mapping[str, float]) -> dict[str, float]:
    parts = dict.fromkeys([*PARTS, OTHER, IDLE], 0.0)
    for name, microseconds in kernels.items():
        parts[_part(name)] += microseconds
    return parts


def _part(kernel: str) -> str:
    if kernel == IDLE:
        return IDLE
    if kernel.startswith("triton_"):  # Inductor's, which it names after the ops around them too
        return OTHER
    return next((part for part, words in PARTS.items() if re.search(words, kernel, re.I)), OTHER)
