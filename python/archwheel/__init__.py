"""CUDA wheels per GPU architecture, proven from the binary."""

import sys

from archwheel._moved import MovedModules

__version__ = "0.2.0"

sys.meta_path.insert(0, MovedModules())
