"""Repeats calls on a crowded GPU. A missing fence or wait shows only there, as changed bits."""

from collections.abc import Sequence

import torch

from archwheel.selftest.timing import Call

_STREAMS = 6


def busy_streams() -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(priority=-(index % 2)) for index in range(_STREAMS)]


def torch_load() -> list[Call]:
    """A product, and a gather whose blocks share an SM with ours and hold up its loads."""
    square = torch.randn(2048, 2048, dtype=torch.float16, device="cuda")
    order = torch.randperm(square.numel(), device="cuda")
    return [lambda: square @ square, lambda: square.take(order)]


def count_changed(
    calls: Sequence[Call], load: Sequence[Call], streams: Sequence[torch.cuda.Stream], replays: int
) -> int:
    """How many results differ from a quiet run's.

    Each stream replays a graph of the calls between the load's, since the host alone is too slow to
    keep several streams busy.
    """
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[0]):
        quiet = [call() for call in calls]
        for call in load:
            call()
        changed = torch.zeros(len(streams), dtype=torch.int64, device="cuda")
    graphs = [torch.cuda.CUDAGraph() for _ in streams]
    for index, (graph, stream) in enumerate(zip(graphs, streams, strict=True)):
        with torch.cuda.graph(graph, stream=stream):
            for step in range(max(len(calls), len(load))):
                which = (step + index) % len(calls)
                changed[index].add_((calls[which]() != quiet[which]).any())
                load[(step + 2 * index) % len(load)]()
    torch.cuda.synchronize()
    for _ in range(replays):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    for stream in streams:
        stream.synchronize()  # the device's own wait can miss a graph on a green context's stream
    return int(changed.sum())
