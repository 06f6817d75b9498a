"""GPU time by graph replay, and what the card itself can reach."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import torch

Call = Callable[[], torch.Tensor]

_REPLAYS = 15
# A replay lasts at least this long, so that launching the graph is a small part of it.
_REPLAY_US = 600
_MAX_CALLS = 96


class Replay:
    """A CUDA graph of whole cycles through `calls`, and the first call's result in it."""

    def __init__(self, calls: Sequence[Call], floor_us: float) -> None:
        cycles = max(1, min(round(_REPLAY_US / floor_us), _MAX_CALLS) // len(calls))
        self._calls = calls  # they own memory that the graph reads
        self._count = cycles * len(calls)
        calls[0]()
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for call in calls:
                call()
            self._graph.capture_begin()
            try:
                self.result = calls[0]()
                for index in range(1, self._count):
                    calls[index % len(calls)]()
            finally:
                self._graph.capture_end()
        torch.cuda.synchronize()
        self.result.fill_(torch.nan)
        self._graph.replay()

    def microseconds_per_call(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The first replay keeps the GPU busy while the host queues the timed one.
        self._graph.replay()
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / self._count


def median_times(replays: Mapping[str, Replay]) -> dict[str, float]:
    """The contenders take turns, so a drifting clock treats them alike."""
    rounds = [
        {name: replay.microseconds_per_call() for name, replay in replays.items()}
        for _ in range(_REPLAYS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in replays}


class Cost(Protocol):
    @property
    def bytes_moved(self) -> int: ...

    @property
    def flops(self) -> int: ...


class Ceilings(NamedTuple):
    terabytes_per_second: float
    teraflops_per_second: float

    def floor_us(self, case: Cost) -> float:
        moving = case.bytes_moved / self.terabytes_per_second
        return max(moving, case.flops / self.teraflops_per_second) / 1e6


@cache
def card_ceilings() -> Ceilings:
    """What this card reaches in a large copy and in a large bf16 matrix product."""
    size = 8192
    square = torch.randn(size, size, dtype=torch.bfloat16, device="cuda")
    gibibyte = square.repeat(8, 1)
    copy = Replay([gibibyte.neg], _REPLAY_US)
    product = Replay([lambda: square @ square.T], _REPLAY_US)
    copy_us, product_us = (
        min(replay.microseconds_per_call() for _ in range(5)) for replay in (copy, product)
    )
    return Ceilings(2 * gibibyte.nbytes / copy_us / 1e6, 2 * size**3 / product_us / 1e6)
