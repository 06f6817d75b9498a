"""The variant and launch records of a finished archwheel library, resolved to kernel names."""

from collections.abc import Mapping, Set
from itertools import groupby

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace import records
from archwheel.binary.trace.graph import Graph, word_node
from archwheel.binary.trace.layout import Layout, Span
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.results import TracedVariant


class Records:
    def __init__(self, layout: Layout) -> None:
        self._launches: list[records.LaunchRecord] = []
        self._variants: list[records.VariantRecord] = []
        for start, data in layout.stored(layout.data):
            self._launches += records.launch_records(data, start)
            self._variants += records.variant_records(data, start)

    def objects(self) -> list[Span]:
        """The bounds of each launch record and of each op's table of variants."""
        tables = [list(rows) for _, rows in groupby(self._variants, lambda record: record.op)]
        return [Span(record.start, record.end) for record in self._launches] + [
            Span(rows[0].start, rows[-1].end) for rows in tables
        ]

    def resolve(
        self, graph: Graph, kernels: Mapping[int, Set[str]]
    ) -> tuple[tuple[TracedVariant, ...], dict[str, int]]:
        """The variants, and the shared memory of every launch."""
        pointers = graph.layout.pointers
        launches = {}
        for record in self._launches:
            names = kernels.get(pointers.get(record.kernel_field, 0))
            if not names:
                raise FormatError("a launch record names a function that is not a kernel")
            launches[word_node(record.kernel_field)] = [(n, record.shared_bytes) for n in names]
        runs = graph.nodes(pointers.get(variant.run_field, 0) for variant in self._variants)
        graph.limit_walks([run] for run in runs)
        variants = []
        for variant, run in zip(self._variants, runs, strict=True):
            nodes = reachable(graph.edges, [run])
            reached = (name for node in nodes & kernels.keys() for name in kernels[node])
            recorded = (launch for node in nodes & launches.keys() for launch in launches[node])
            variants.append(records.traced_variant(variant, reached, recorded))
        every_launch = (launch for each in launches.values() for launch in each)
        return tuple(variants), records.largest_launches(every_launch)
