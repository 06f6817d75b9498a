"""The ops that a library registers with torch, and the functions that implement them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from archwheel.binary.trace.evaluate.evaluator import CallSite, Evaluator, Model
from archwheel.binary.trace.evaluate.memory import Memory, Value, heap_block
from archwheel.binary.trace.evaluate.runtime import Runtime
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import holds
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.scan.references import Use

_STABLE_IMPL = "(aoti_)?torch_library_impl$"
_CLASSIC_IMPL = "_ZNR?5torch7Library5_implE"
_CLASSIC_DEF_WITH_IMPL = r"_ZNR?5torch7Library4_defE\w+CppFunction"
_LEGACY_IMPL = r"_ZN3c1017RegisterOperators\d+checkSchemaAndRegisterOp_"
IMPLEMENTS_OP = re.compile(
    "|".join([_STABLE_IMPL, _CLASSIC_IMPL, _CLASSIC_DEF_WITH_IMPL, _LEGACY_IMPL])
)
_STABLE_DEF, _CLASSIC_DEF = r"(aoti_)?torch_library_def\w*$", "_ZNR?5torch7Library4_defE"
REGISTERS_OP = re.compile("|".join([IMPLEMENTS_OP.pattern, _STABLE_DEF, _CLASSIC_DEF]))

_OPENS_LIBRARY = re.compile("aoti_torch_library_init_|_ZN5torch7LibraryC")
_OP_NAME = re.compile(r"\s*(?:(\w+)::)?(\w+(?:\.\w+)?)\s*(?:\(|$)")
# c10::DispatchKey::Meta is 65 in torch 2.11, and moves by one or two between releases. The keys
# around it belong to back ends that are not CUDA either.
_CLASSIC_META_KEYS = range(60, 67)
# CPU, which CUDA follows.
_CLASSIC_CPU_KEYS = range(45, 53)
# torch::CppFunction: an optional dispatch key, a functor, and three ways to call the functor.
_FUNCTOR, _ENTRY_POINTS, _FUNCTION_BYTES = 8, (16, 24, 32), 40
# A functor's own fields come after its vtable and reference counts.
_FUNCTOR_FIELDS = 16
_FUNCTOR_BYTES_READ = 1 << 12
# c10::FunctionSchema holds two strings, whose size depends on the C++ ABI.
_SCHEMA_BYTES, _OLD_ABI_SCHEMA_BYTES = 120, 72


@dataclass
class Implementation:
    # Addresses of code, of imports or of data that holds such addresses.
    roots: set[int] = field(default_factory=set)
    problem: str | None = None
    # The roots by dispatch key: its name in the stable ABI, its number in the classic one.
    # Meta, which only works out shapes, is left out.
    by_key: dict[Value | str, set[int]] = field(default_factory=dict)

    @property
    def for_cuda(self) -> list[set[int]]:
        """The implementation for CUDA tensors, or all of them if it cannot be told."""
        keys = ["CUDA", *(key + 1 for key in _CLASSIC_CPU_KEYS if key in self.by_key)]
        return [self.by_key[key] for key in keys if key in self.by_key] or [*self.by_key.values()]


@dataclass
class Registrations:
    schemas: dict[str, str] = field(default_factory=dict)
    # All that leads to a registration.
    start_up: Set[int] = frozenset()
    implementations: dict[str, Implementation] = field(default_factory=dict)


class _Library(NamedTuple):
    namespace: str | None
    key: Value | str = None


def find_registrations(graph: Graph, memory: Memory, also: Collection[int]) -> Registrations:
    """Work through the library's start-up. `memory` is left as start-up would leave it.

    Of the initializers, only those that register an op or are in `also` are looked at.
    """
    layout = graph.layout
    registrars = [at for at, name in layout.imports.items() if REGISTERS_OP.match(name)]
    leading = graph.leading_to(registrars)
    torch, runtime = _Torch(graph, memory), Runtime(memory)
    opening = [at for at, name in layout.imports.items() if _OPENS_LIBRARY.match(name)]
    essential = leading | graph.leading_to(opening) | set(also)
    evaluator = Evaluator(
        graph, memory, lambda _, name: torch.model_for(name) or runtime.model_for(name), essential
    )
    for initializer in layout.initializers:
        if initializer in essential:
            evaluator.run(initializer)

    # Others register when Python imports the module, or when it calls an exported function.
    calls = _calls_toward(
        graph, [at for at in registrars if IMPLEMENTS_OP.match(layout.imports[at])]
    )
    missed = graph.leading_to(map(graph.function_at, calls - evaluator.visited))
    for name, span in layout.exports.items():
        if span.start in missed and not name.startswith("_Z"):
            evaluator.run(span.start)

    # No op may go missing in silence: any such call that was not seen stands for one.
    live = reachable(
        graph.edges, [*layout.initializers, *(s.start for s in layout.exports.values())]
    )
    for site in sorted(calls - evaluator.visited):
        if graph.function_at(site) in live:
            torch.lose(site, "the code that registers it could not be followed")
    if evaluator.cut_short and registrars:
        torch.lose(0, "the library's start-up code is too long to follow")
    return replace(torch.found, start_up=leading)


def _calls_toward(graph: Graph, registrars: list[int]) -> set[int]:
    """Every call that leads to a registrar by direct calls alone."""
    sites, targets, uses = graph.references
    callable_ = (uses == Use.BRANCH) & np.isin(targets, graph.functions)
    chosen = callable_ & np.isin(targets, list(graph.leading_to(registrars)))
    chosen |= np.isin(targets, registrars)
    calls = defaultdict(list)
    for site, target in zip(sites[chosen].tolist(), targets[chosen].tolist(), strict=True):
        calls[target].append(site)
    callers = {target: [*map(graph.function_at, each)] for target, each in calls.items()}
    return {site for target in reachable(callers, registrars) for site in calls.get(target, ())}


class _Torch:
    """Models of torch's registration functions, in the stable ABI and the classic one."""

    def __init__(self, graph: Graph, memory: Memory) -> None:
        self._graph, self._memory = graph, memory
        self._libraries: dict[Value, _Library] = {}
        has_new_abi = any("__cxx11" in name for name in graph.layout.imports.values())
        self._schema_bytes = _SCHEMA_BYTES if has_new_abi else _OLD_ABI_SCHEMA_BYTES
        self._notes: dict[str | None, int] = {}
        self._noted: list[str | None] = []
        self.found = Registrations()
        self._models: dict[str, Model] = {
            "aoti_torch_library_init_impl$": self._open_stable_impl,
            "aoti_torch_library_init_(def|fragment)$": self._open_stable,
            _STABLE_DEF: self._define_stable,
            _STABLE_IMPL: self._implement_stable,
            "_ZN5torch7LibraryC[12]ENS0_4KindE": self._open_classic,
            "_ZN5torch3jit(11parseSchema|17parseSchemaOrName)E": self._parse_schema,
            "_ZN5torch11CppFunctionC[12]EN3c1014KernelFunctionE": self._wrap_boxed,
            _CLASSIC_IMPL: self._implement_classic,
            _CLASSIC_DEF_WITH_IMPL: self._define_and_implement_classic,
            _CLASSIC_DEF: self._define_classic,
            _LEGACY_IMPL: self._implement_legacy,
            r"_ZN3c106detail\d+infer\w*Schema": lambda call: self._unknown_result(call, 8),
            r"_ZN3c106detail12infer_schema20make_": lambda c: self._unknown_result(
                c, self._schema_bytes
            ),
        }

    def model_for(self, name: str) -> Model | None:
        return next((model for each, model in self._models.items() if re.match(each, name)), None)

    def lose(self, address: int, reason: str) -> None:
        name = f"<op registered at {address:#x}>" if address else "<further ops>"
        self.found.implementations[name] = Implementation(problem=reason)

    def _unknown_result(self, call: CallSite, size: int) -> Value:
        self._memory.store(call.result_address, None, size)
        return call.result_address

    def _open_stable(self, call: CallSite) -> Value:
        return self._open_handle(call, call.arguments[3], None)

    def _open_stable_impl(self, call: CallSite) -> Value:
        return self._open_handle(call, call.arguments[4], self._memory.text(call.arguments[1]))

    def _open_handle(self, call: CallSite, out: Value, key: str | None) -> Value:
        handle = self._memory.allocate(0)
        self._libraries[handle] = _Library(self._memory.text(call.arguments[0]), key)
        self._memory.store(out, handle)
        return 0

    def _define_stable(self, call: CallSite) -> Value:
        self._define(call, self._memory.text(call.arguments[1]))
        return 0

    def _implement_stable(self, call: CallSite) -> Value:
        function = call.arguments[2]
        self._implement(call, self._memory.text(call.arguments[1]), [function])
        return 0

    def _open_classic(self, call: CallSite) -> Value:
        library, _, namespace, key = call.arguments[:4]
        text = self._memory.text(self._memory.load(namespace))
        self._libraries[library] = _Library(text, key & 0xFFFF if key and key >> 16 & 1 else None)
        return None

    def _parse_schema(self, call: CallSite) -> Value:
        self._note(call, self._memory.text(self._memory.load(call.arguments_after_result[0])))
        # A schema or a name is a variant, whose index follows.
        return self._unknown_result(call, self._schema_bytes + 8 * ("OrName" in call.name))

    def _wrap_boxed(self, call: CallSite) -> Value:
        """A CppFunction with no key yet, from a functor and its entry points."""
        function, kernel = call.arguments[:2]
        if function and kernel:
            self._memory.store(function, 0)
            for offset in _FUNCTOR, *_ENTRY_POINTS:
                self._memory.store(function + offset, self._memory.load(kernel + offset - _FUNCTOR))
        return None

    def _define_classic(self, call: CallSite) -> Value:
        self._define(call, self._last_schema(call))
        return call.arguments[0]

    def _implement_classic(self, call: CallSite) -> Value:
        self._consume(call, self._memory.text(call.arguments[1]), call.arguments[2])
        return call.arguments[0]

    def _define_and_implement_classic(self, call: CallSite) -> Value:
        schema = self._last_schema(call)
        self._define(call, schema)
        self._consume(call, schema, call.arguments[2])
        return call.arguments[0]

    def _implement_legacy(self, call: CallSite) -> Value:
        """RegisterOperators::Options holds a schema, then a vector laid out like CppFunction's."""
        schema, options = self._last_schema(call), call.arguments[1]
        self._define(call, schema)
        fields = range(self._schema_bytes, self._schema_bytes + 32, 8)
        words = (self._memory.load(options and options + offset) for offset in fields)
        self._consume(call, schema, next(filter(heap_block, words), None))
        return None

    def _consume(self, call: CallSite, name: str | None, function: Value) -> None:
        if function is None:
            self._implement(call, name, [None])
            return
        memory = self._memory
        key = memory.load(function, 2) if memory.load(function + 2, 1) else None
        entry_points = [memory.load(function + offset) for offset in _ENTRY_POINTS]
        roots = [*entry_points, *self._functor_fields(memory.load(function + _FUNCTOR))]
        self._implement(call, name, roots, key)
        # The next op is built in the same place, and must not inherit anything from this one.
        memory.erase(function, _FUNCTION_BYTES)

    def _functor_fields(self, functor: Value) -> Iterator[Value]:
        if functor is None or heap_block(functor) is None:
            yield functor
            return
        memory, blocks = self._memory, [(functor, _FUNCTOR_FIELDS)]
        seen = {functor}
        for block, first in blocks:
            for at in range(first, min(memory.block_size(block), _FUNCTOR_BYTES_READ), 8):
                word = memory.load(block + at) if memory.is_written(block + at) else 0
                if (inner := heap_block(word)) is None:
                    yield word
                elif inner not in seen:
                    seen.add(inner)
                    blocks.append((inner, 0))

    def _note(self, call: CallSite, text: str | None) -> None:
        if text not in self._notes:
            self._notes[text] = len(self._noted)
            self._noted.append(text)
        call.note = self._notes[text]

    def _last_schema(self, call: CallSite) -> str | None:
        return None if call.note is None else self._noted[call.note]

    def _qualified(self, call: CallSite, text: str | None) -> str | None:
        match = _OP_NAME.match(text or "")
        library = self._libraries.get(call.arguments[0], _Library(None))
        namespace = match and (match[1] or library.namespace)
        return f"{namespace}::{match[2]}" if match and namespace else None

    def _define(self, call: CallSite, schema: str | None) -> None:
        if schema and (name := self._qualified(call, schema)):
            self.found.schemas[name] = schema
        self._note(call, f"defined {schema}" if schema else None)

    def _implement(
        self, call: CallSite, text: str | None, roots: list[Value], key: Value | str = None
    ) -> None:
        name = self._qualified(call, text)
        self._note(call, f"implemented {name}")
        if name is None:
            self.lose(call.address, "its name is only known at run time")
            return
        layout = self._graph.layout
        library = self._libraries.get(call.arguments[0], _Library(None))
        found = self.found.implementations.setdefault(name, Implementation())
        key = key or library.key
        if key != "Meta" and key not in _CLASSIC_META_KEYS:
            found.by_key.setdefault(key, set()).update(root for root in roots if root)
        found.roots.update(root for root in roots if root)
        code = [root for root in found.roots if root in layout.imports or holds(layout.code, root)]
        if None in roots or not code:
            found.problem = "the function that implements it is only known at run time"
