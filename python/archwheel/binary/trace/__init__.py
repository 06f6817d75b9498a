"""From a registered torch op to the kernels that it can launch, read from the compiled code."""

from archwheel.binary.trace.library import is_worth_tracing, trace_library
from archwheel.binary.trace.linking import link_libraries
from archwheel.binary.trace.results import Device, LibraryTrace, TracedOp, TracedVariant

__all__ = [
    "Device",
    "LibraryTrace",
    "TracedOp",
    "TracedVariant",
    "is_worth_tracing",
    "link_libraries",
    "trace_library",
]
