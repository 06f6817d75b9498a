"""CUDA wheels per GPU architecture, proven from the binary."""

__version__ = "0.1.0"
