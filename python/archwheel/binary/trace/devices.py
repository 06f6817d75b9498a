"""What host code makes of each device: kernels that it cannot launch, and ops that need them."""

from collections.abc import Mapping, Sequence, Set

from archwheel.binary.body import is_probe
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.paths import Paths
from archwheel.binary.trace.results import Device
from archwheel.binary.trace.shared_memory import constant_requests

_Kernels = Mapping[int, Set[str]]


def shared_requests(graph: Graph, kernels: _Kernels, devices: Sequence[Device]) -> dict[str, int]:
    """The constant requests of kernels that would run on some device, were it not for them."""
    requests: dict[int, int] = {}
    for limit in sorted({device.shared_bytes for device in devices if device.shared_bytes}):
        stubs = {
            stub
            for device in devices
            if device.shared_bytes == limit
            for stub, names in kernels.items()
            if stub not in requests and not names <= device.dead
        }
        requests |= constant_requests(graph, stubs, limit)
    return {name: size for stub, size in requests.items() for name in kernels[stub]}


def blocked_ops(
    paths: Paths,
    ops: Mapping[str, Set[int]],
    kernels: _Kernels,
    elsewhere: Set[int],
    dead_kernels: Sequence[Set[str]],
) -> list[set[str]]:
    """For each set of dead kernels, the ops that launch one whenever they launch anything.

    `elsewhere` are the nodes that may lead to the kernels of other libraries.
    """
    real = {stub: names for stub, names in kernels.items() if not all(map(is_probe, names))}
    answers: dict[frozenset[int], set[str]] = {frozenset(): set()}
    found = []
    for dead_names in dead_kernels:
        dead = frozenset(stub for stub, names in real.items() if names <= dead_names)
        if dead not in answers:
            answers[dead] = paths.blocked(ops, dead, real.keys() - dead | elsewhere)
        found.append(answers[dead])
    return found
