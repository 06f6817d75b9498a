"""What can lead to what in a library: calls, jumps, taken addresses and pointers in data.

A node is an address: a function's start, a data object's start, an import or a text. One word of
data is a node of its own, so that reading a pointer does not bring in the pointers beside it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Set
from functools import cached_property

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace.layout import IMPORTS, Addresses, Layout, Span, holds, within
from archwheel.binary.trace.reach import reachable, reverse
from archwheel.binary.trace.scan.references import References, Use

_WORD = 1 << 60
_VTABLE_HEADER = 16
_FREE_STEPS, _STEPS_PER_EDGE = 20_000_000, 100


def word_node(address: int) -> int:
    return address & -8 | _WORD


class Graph:
    def __init__(
        self, layout: Layout, references: References, texts: Iterable[int], objects: list[Span]
    ) -> None:
        """`objects` are data whose bounds are known; other bounds are taken from the references."""
        self.layout = layout
        self._slots = np.array(sorted(layout.pointers), np.int64)
        self._values = np.array([layout.pointers[slot] for slot in self._slots.tolist()], np.int64)
        self.references = self._without_tables(references)
        self._functions = self._find_functions()
        self._objects = self._find_objects(objects)
        self._texts = np.array(sorted(texts), np.int64)
        self.functions: list[int] = self._functions.tolist()
        self.edges = self._link()

    def function_at(self, address: int) -> int:
        """The start of the function that holds an address of code."""
        return self.functions[bisect_right(self.functions, address) - 1]

    def function_end(self, address: int) -> int:
        following = bisect_right(self.functions, address)
        return self.functions[following] if following < len(self.functions) else IMPORTS

    def stub_target(self, address: int) -> int:
        """Where a call to an address ends up, past the PLT."""
        if not holds(self.layout.plt, address):
            return address
        return int(self._stub_targets[self._stub_loads.searchsorted(address)])

    def node(self, address: int) -> int:
        """The node that a pointer leads to; 0 if it leads to nothing that matters."""
        return self.nodes([address])[0]

    def nodes(self, addresses: Iterable[int]) -> list[int]:
        real = [address if 0 <= address < 2 * IMPORTS else 0 for address in addresses]
        return [int(node) for node in self.nodes_of(np.array(real, np.int64))]

    def nodes_used(self, references: References) -> Addresses:
        _, targets, uses = references
        is_word = (uses >= Use.READ) & within(self.layout.data, targets)
        return np.where(is_word, targets & -8 | _WORD, self.nodes_of(targets))

    def users(self, chosen: np.ndarray) -> list[int]:
        """The functions that make the chosen `references`."""
        return [int(node) for node in np.unique(self.nodes_of(self.references.sites[chosen]))]

    def limit_walks(self, starts: Iterable[Iterable[int]]) -> None:
        """Refuse a library in which a walk from each of these would take more than linear time."""
        edges = self.edges
        allowance = _FREE_STEPS + _STEPS_PER_EDGE * sum(map(len, edges.values()))
        for roots in starts:
            allowance -= sum(len(edges.get(node, ())) for node in reachable(edges, roots))
            if allowance < 0:
                raise FormatError("too many of its ops share too much code")

    def leading_to(self, nodes: Iterable[int]) -> set[int]:
        return reachable(self.sources, nodes)

    def add_edges(self, edges: Iterable[tuple[int, int]]) -> None:
        for source, target in edges:
            self.edges.setdefault(source, []).append(target)
            self.sources.setdefault(target, []).append(source)

    def remove_edges(self, nodes: Iterable[int], targets: Set[int] | None = None) -> None:
        """Cut the edges from `nodes`: all of them, or those to `targets`."""
        for node in nodes:
            ends = self.edges.get(node, [])
            self.edges[node] = [] if targets is None else [e for e in ends if e not in targets]
        self.__dict__.pop("sources", None)

    @cached_property
    def sources(self) -> dict[int, list[int]]:
        return reverse(self.edges)

    def _without_tables(self, references: References) -> References:
        """The same references, but straight to what a PLT stub or a GOT slot stands for."""
        layout = self.layout
        sites, targets, uses = (array.copy() for array in references)
        from_stub = within(layout.plt, sites)
        through_got = within(layout.got, targets)
        found = self._slots.searchsorted(targets[through_got])
        known = np.append(self._slots, -1)[found] == targets[through_got]
        targets[through_got] = np.where(known, np.append(self._values, 0)[found], 0)
        uses[through_got] = Use.ADDRESS

        loads = np.flatnonzero(from_stub & through_got)
        loads = loads[np.argsort(sites[loads], kind="stable")]
        to_stub = within(layout.plt, targets) & ~from_stub
        self._stub_loads, self._stub_targets = sites[loads], np.append(targets[loads], 0)
        targets[to_stub] = self._stub_targets[self._stub_loads.searchsorted(targets[to_stub])]
        return References(sites, targets, uses).where(~from_stub & (targets > 0))

    def _find_functions(self) -> Addresses:
        """Code with no unwind entry is split where anything calls it or takes its address."""
        layout = self.layout
        exported = np.array([span.start for span in layout.exports.values()], np.int64)
        named = np.concatenate([self.references.targets, self._values, exported])
        named = named[within(layout.code, named)]
        sections = np.array([bound for span in layout.code for bound in span], np.int64)
        starts = [layout.unwind_ranges[0], named[layout.outside_unwind_ranges(named)], sections]
        return np.unique(np.concatenate([[0], *starts]))

    def _find_objects(self, known: list[Span]) -> Addresses:
        """A data object is taken to end where anything names the next one."""
        layout = self.layout
        taken = self.references.targets[self.references.uses == Use.ADDRESS]
        known = sorted({*known, *(s for s in layout.exports.values() if s.end > s.start)})
        vtables = [slot - 8 for slot in self._slots.tolist() if self._is_type_field(slot)]
        # A run of constant words that code reads one by one is an object being copied.
        read = self.references.targets[self.references.uses == Use.READ] & -8
        read = np.unique(read[within(layout.data, read) & ~within(layout.mutable, read)])
        copied = read[np.isin(read + 8, read) & ~np.isin(read - 8, read)]
        named = np.concatenate([taken, copied, self._values, np.array(vtables, np.int64)])
        # Objects point into their vtable, past its header.
        headers = [Span(start, start + _VTABLE_HEADER + 1) for start in vtables]
        named = named[within(layout.data, named)]
        for spans in (known, headers):
            named = named[~within([Span(start + 1, end) for start, end in spans], named)]
        bounds = np.array([bound for span in known + layout.data for bound in span], np.int64)
        return np.unique(np.concatenate([[0], named, bounds]))

    def _is_type_field(self, slot: int) -> bool:
        """A vtable opens with a zero and a pointer to type information, which is an object too."""
        layout = self.layout
        class_of_type = layout.imports.get(layout.pointers.get(layout.pointers[slot], 0), "")
        return (
            class_of_type.endswith("class_type_infoE")
            and slot - 8 not in layout.pointers
            and holds(layout.data, slot - 8)
            and layout.file.offset_of(slot - 8, 8) is not None
            and layout.file.read(slot - 8, 8) == bytes(8)
        )

    def nodes_of(self, addresses: Addresses) -> Addresses:
        nodes = np.where((addresses >= IMPORTS) | np.isin(addresses, self._texts), addresses, 0)
        for spans, starts in (self.layout.code, self._functions), (self.layout.data, self._objects):
            inside = within(spans, addresses)
            nodes[inside] = starts[starts.searchsorted(addresses[inside], "right") - 1]
        return nodes

    def _link(self) -> dict[int, list[int]]:
        in_data = within(self.layout.data, self._slots)
        slots, values = self._slots[in_data], self._values[in_data]
        words = slots & -8 | _WORD
        sources = np.concatenate(
            [self.nodes_of(self.references.sites), self.nodes_of(slots), words]
        )
        ends = np.concatenate([self.nodes_used(self.references), words, self.nodes_of(values)])
        order = np.lexsort((ends, sources))
        sources, ends = sources[order], ends[order]
        repeated = np.append(False, (sources[1:] == sources[:-1]) & (ends[1:] == ends[:-1]))
        kept = ~repeated[: len(ends)] & (ends != 0) & (sources != 0)
        edges = defaultdict(list)
        for source, end in zip(sources[kept].tolist(), ends[kept].tolist(), strict=True):
            edges[source].append(end)
        return dict(edges)
