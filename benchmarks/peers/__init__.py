"""Adapters that run other projects' kernels on the benchmark's cases."""
