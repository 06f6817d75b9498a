"""The ops' fallback kernels, and the vLLM plugin's cache writer and norm.

The fallbacks import Triton but not torch, so the build can compile them.
Their loops are `while` loops: from NumPy 2.4, Triton 3.6's interpreter cannot `range` to a bound
that is known only at run time.
"""
