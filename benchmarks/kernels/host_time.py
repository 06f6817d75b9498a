"""Host time of an eager call."""

import statistics
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

import torch

from benchmarks.kernels.case import Call

_BURSTS = 41
_EAGER_CALLS = 25


def host_times(calls: Sequence[Call]) -> tuple[float, float]:
    """Of `calls`, and of a small torch.mm that takes turns with them to show the CPU's speed."""
    square = torch.zeros(64, 64, dtype=torch.bfloat16, device="cuda")
    yardstick = [partial(torch.mm, square, square)]
    rounds = [(_burst(calls), _burst(yardstick)) for _ in range(_BURSTS)]
    call_us, mm_us = map(statistics.median, zip(*rounds, strict=True))
    return call_us, mm_us


def _burst(calls: Sequence[Call]) -> float:
    """Short enough never to fill the launch queue and wait for the GPU."""
    burst = list(islice(cycle(calls), _EAGER_CALLS))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in burst:
        call()
    return (time.perf_counter() - start) * 1e6 / _EAGER_CALLS
