"""What tracing finds. Kernels go by their mangled device names, as in the fatbins."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

SHARES_A_VARIABLE = "it uses a variable in which other code may store a kernel's launcher"


@dataclass(frozen=True)
class Device:
    """A GPU, as far as host code is concerned."""

    # The library's kernels that cannot run on it.
    dead: frozenset[str] = frozenset()
    shared_bytes: int | None = None

    def refuses(self, requests: Mapping[str, int]) -> set[str]:
        """The kernels that ask for more shared memory than it has."""
        return {name for name, size in requests.items() if size > (self.shared_bytes or size)}


@dataclass(frozen=True)
class TracedOp:
    """A torch op with a compiled implementation, and the kernels that its code can reach."""

    # As torch names it: "namespace::name" or "namespace::name.overload".
    name: str
    kernels: frozenset[str] = frozenset()
    # Kernels in other libraries, by library. Only `link_libraries` fills this.
    foreign_kernels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Why the op's kernels are unknown. None means that they are established, even if there is none.
    untraced: str | None = None
    # It is untraced because its kernels do not exist before it runs.
    compiles_kernels: bool = False
    # It reaches no kernel, and leaves its work to `unread`.
    only_calls_out: bool = False
    # The libraries that are too large to follow, if it is untraced for that.
    too_large: frozenset[str] = frozenset()
    # The functions that it calls in libraries that were not read.
    unread: frozenset[str] = frozenset()
    only_throws: bool = False
    # The devices, by position, on which it launches a dead kernel whenever it launches any.
    blocked_on: frozenset[int] = frozenset()


@dataclass(frozen=True)
class TracedVariant:
    """One `Variant` record of an archwheel library."""

    op: str
    name: str
    # Dynamic shared memory in bytes for each kernel it reaches: the most that any launch asks.
    kernels: Mapping[str, int]
    # Kernels that it reaches with no launch record, so with an unknown need for shared memory.
    unrecorded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Routes:
    """The part of a library's graph that leads to a kernel or out of the library."""

    edges: Mapping[int, Sequence[int]] = field(default_factory=dict)
    kernels: Mapping[int, Set[str]] = field(default_factory=dict)
    # Symbols that another library must define, and the launch and look-up functions.
    imports: Mapping[int, str] = field(default_factory=dict)
    # Texts that have the form of an op's name.
    op_names: Mapping[int, str] = field(default_factory=dict)
    exports: Mapping[str, int] = field(default_factory=dict)
    ops: Mapping[str, Set[int]] = field(default_factory=dict)
    # Why an op is untraced, whatever the other libraries hold.
    problems: Mapping[str, str] = field(default_factory=dict)
    soname: str | None = None
    needed: Sequence[str] = ()
    # The code was not read, so every export is taken to lead to every import.
    is_outline: bool = False
    throwing: Set[str] = frozenset()
    # For each device, the ops that are blocked on it.
    blocked: Sequence[Set[str]] = ()


@dataclass(frozen=True)
class LibraryTrace:
    ops: tuple[TracedOp, ...] = ()
    # Ops with a schema but no compiled implementation, except perhaps for Meta tensors.
    declared: frozenset[str] = frozenset()
    variants: tuple[TracedVariant, ...] = ()
    # Every `LaunchRecord`: kernel name to dynamic shared memory in bytes.
    launches: Mapping[str, int] = field(default_factory=dict)
    # Every kernel that the host code registers with the CUDA runtime.
    kernels: frozenset[str] = frozenset()
    routes: Routes = field(default_factory=Routes, repr=False)
    # Constant requests for dynamic shared memory that are too much for one of the devices.
    shared_requests: Mapping[str, int] = field(default_factory=dict)
