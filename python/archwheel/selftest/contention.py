"""Repeats calls on a crowded GPU. A missing fence or wait shows only there, as changed bits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Call = Callable[[], Tensor]

_STREAMS = 6


def busy_streams() -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(priority=-(index % 2)) for index in range(_STREAMS)]


def torch_load() -> list[Call]:
    """Kernels small enough to share an SM with ours, which keep its memory pipes full."""
    square = torch.randn(2048, 2048, dtype=torch.float16, device="cuda")
    order = torch.randperm(square.numel(), device="cuda")
    return [lambda: square @ square, lambda: square.take(order), lambda: square.cumsum(1)]


def count_changed(
    calls: Sequence[Call], load: Sequence[Call], streams: Sequence[torch.cuda.Stream], rounds: int
) -> int:
    """How many results differ from a quiet run's, with the streams out of step with each other."""
    with torch.cuda.stream(streams[0]):
        torch.cuda.synchronize()
        quiet = [call() for call in calls]
    torch.cuda.synchronize()
    changed = []
    for turn in range(rounds):
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                which = (turn + index) % len(calls)
                changed.append((calls[which]() != quiet[which]).any())
                load[(turn // len(calls) + index) % len(load)]()
    torch.cuda.synchronize()
    return int(torch.stack(changed).sum())
