"""From a registered torch op to the kernels that it can launch, read from the compiled code."""

from archwheel.binary.trace.library import trace_library
from archwheel.binary.trace.linking import link_libraries
from archwheel.binary.trace.results import LibraryTrace, TracedOp, TracedVariant

__all__ = ["LibraryTrace", "TracedOp", "TracedVariant", "link_libraries", "trace_library"]
