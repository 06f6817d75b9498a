"""What tracing finds. Kernels go by their mangled device names, as in the fatbins."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TracedOp:
    """A torch op that may run on a GPU, and the kernels that its code can reach."""

    # As torch names it: "namespace::name" or "namespace::name.overload".
    name: str
    kernels: frozenset[str] = frozenset()
    # Kernels in other libraries, by library. Only `link_libraries` fills this.
    foreign_kernels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Why the op's kernels are unknown. None means that they are established, even if there is none.
    untraced: str | None = None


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
class LibraryTrace:
    ops: tuple[TracedOp, ...] = ()
    variants: tuple[TracedVariant, ...] = ()
    # Every `LaunchRecord`: kernel name to dynamic shared memory in bytes.
    launches: Mapping[str, int] = field(default_factory=dict)
    # Every kernel that the host code registers with the CUDA runtime.
    kernels: frozenset[str] = frozenset()
