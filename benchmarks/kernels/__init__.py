"""Times the installed wheel's kernels beside their peers: `python -m benchmarks.kernels`."""

OURS = "archwheel"
PORTABLE = "archwheel-sm80"
OURS_IN_16_BITS = "archwheel-16"
