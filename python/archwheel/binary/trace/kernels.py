"""The host stub of each kernel, from the code that registers kernels with the CUDA runtime."""

from dataclasses import dataclass, field

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace.evaluate.evaluator import CallSite, Evaluator
from archwheel.binary.trace.evaluate.memory import Memory, Value
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import within
from archwheel.binary.trace.scan.references import Use

_NO_THREAD_LIMIT = 0xFFFFFFFF


@dataclass
class Kernels:
    # Kernel names, by the address that host code launches them with.
    stubs: dict[int, set[str]] = field(default_factory=dict)
    registering_functions: set[int] = field(default_factory=set)


def find_kernels(graph: Graph) -> Kernels:
    """A stripped library with the runtime linked in has no `__cudaRegisterFunction` to look for,
    so that call is known by its arguments: a stub, the same name twice, and -1."""
    layout, references = graph.layout, graph.references
    found, understood, memory = Kernels(), set(), Memory(layout)

    def register(call: CallSite) -> Value:
        _, stub, name, same_name, limit, _ = call.arguments
        has_shape = name == same_name and limit and limit % 2**32 == _NO_THREAD_LIMIT
        if stub and has_shape and (text := memory.text(name)):
            found.stubs.setdefault(stub, set()).add(text)
            understood.add(call.address)
            found.registering_functions.add(graph.function_at(call.address))
        return None

    evaluator = Evaluator(graph, memory, lambda *_: register, essential=())
    imported = [at for at, name in layout.imports.items() if name == "__cudaRegisterFunction"]
    if imported:
        calls = np.isin(references.targets, imported)
        for function in graph.users(calls):
            evaluator.run(function)
        if understood.issuperset(
            references.sites[calls & (references.uses == Use.BRANCH)].tolist()
        ):
            return found
        raise FormatError("the arguments with which it registers a kernel could not be worked out")

    taken = set(references.targets[references.uses == Use.ADDRESS].tolist())
    for function in graph.users(within(layout.fatbin_wrappers, references.targets)):
        evaluator.run(function)
        # Unoptimised code and -rdc hand the work to a callback.
        if function not in found.registering_functions:
            for callback in taken.intersection(graph.edges.get(function, ())):
                evaluator.run(callback)
    if evaluator.cut_short:
        raise FormatError("the code that registers its kernels is too long to follow")
    return found
