"""Compiles stock's routing for every size of step, which it would otherwise do while it serves.

Its Triton kernels are compiled anew for every 32 tokens in a step, and apart for multiples of 16.
That is a thousand compilations of half a second, so other processes fill the server's cache with
them while it starts, and its worker then loads them.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack

import torch

from benchmarks.serving.client import post
from benchmarks.serving.server import Server
from benchmarks.serving.workload import Workload

# Smaller steps run in CUDA graphs, and compiling for those is a part of the server's start.
_LARGEST_GRAPH = 1024
_TOKENS_A_KERNEL = 32
_MOST_PROCESSES = 10  # each holds half a gigabyte of the card


class WorkerExtension:
    def run_routing(self, job: str) -> None:
        _route(**json.loads(job))


OPTION = f"--worker-extension-cls={__name__}.{WorkerExtension.__name__}"


def fill_cache(server: Server, workload: Workload) -> None:
    """A process that fails only leaves its share to the worker."""
    sizes = _sizes(workload)
    count = min(_MOST_PROCESSES, os.cpu_count() or 1, len(sizes))
    with ExitStack() as stack:
        for share in range(count):
            command = ["nice", sys.executable, "-m", __name__, _job(workload, sizes[share::count])]
            stack.enter_context(subprocess.Popen(command, env=server.environment))


def load(server: Server, workload: Workload) -> None:
    call = {"method": "run_routing", "args": [_job(workload, _sizes(workload))]}
    post(server, "/collective_rpc", json.dumps(call).encode())


def _sizes(workload: Workload) -> list[int]:
    ends = range(_LARGEST_GRAPH + _TOKENS_A_KERNEL, workload.largest_step + 1, _TOKENS_A_KERNEL)
    return [end - less for end in ends for less in (0, 1)]


def _job(workload: Workload, sizes: list[int]) -> str:
    experts, top_k = workload.size.num_local_experts, workload.size.num_experts_per_tok
    return json.dumps({"sizes": sizes, "experts": experts, "top_k": top_k})


def _route(sizes: Iterable[int], experts: int, top_k: int) -> None:
    from vllm.utils.import_utils import import_triton_kernels

    import_triton_kernels()
    from triton_kernels.routing import routing

    for tokens in sizes:
        routing(torch.randn(tokens, experts, dtype=torch.bfloat16, device="cuda"), top_k)


if __name__ == "__main__":
    _route(**json.loads(sys.argv[1]))
