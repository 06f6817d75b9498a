"""Times the installed wheel's kernels beside their peers: `python -m benchmarks.kernels`."""

OURS = "archwheel"
