"""Runs the `sanitizer` tests under compute-sanitizer's memcheck and racecheck, side by side.

`python tests/gpu/sanitize.py [PYTEST OPTIONS]` exits 1 if either finds a fault, 3 if it cannot run.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from archwheel import ops
from archwheel.errors import GapError, ToolchainError
from archwheel.project.table import kernel_table

TOOLS = ("memcheck", "racecheck")
OVERRUN = """
import torch
from archwheel import ops
x, weight = (torch.zeros(rows, 64, dtype=torch.half, device="cuda") for rows in (1, 64))
weight.untyped_storage().resize_(weight.nbytes - 16)
ops.fused_a_gemm(x, weight, backend="cuda:sm80").cpu()
"""


def watch(tool, *python_arguments):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--kernel-name", "kernel_substring=archwheel", sys.executable, *python_arguments]
    # Inside one of torch's pooled blocks, an overrun would look like a valid access.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def is_clean(tool):
    suite = ["-m", "pytest", "-q", "-m", "sanitizer", Path(__file__).parent, *sys.argv[1:]]
    result = watch(tool, *suite)
    print(f"--- {tool}\n{result.stdout}", flush=True)
    return result.returncode == 0


def catches_an_overrun():
    """A clean report means nothing unless these settings really watch our kernels."""
    result = watch("memcheck", "-c", OVERRUN)
    caught = result.returncode != 0 and "Invalid __global__ read" in result.stdout
    print("--- a planted 16-byte overrun:", "caught" if caught else f"MISSED\n{result.stdout}")
    return caught


def main():
    if shutil.which("compute-sanitizer") is None:
        print("put the CUDA toolkit's compute-sanitizer on PATH", file=sys.stderr)
        return ToolchainError.exit_code
    choices = [ops.support(op) for op in kernel_table()]
    if not any(choice.variant for choice in choices):
        print("no compiled variant runs here", *choices, sep="\n", file=sys.stderr)
        return ToolchainError.exit_code
    with ThreadPoolExecutor() as pool:
        checks = [pool.submit(is_clean, tool) for tool in TOOLS]
        if ops.support("fused_a_gemm").variant:
            checks.append(pool.submit(catches_an_overrun))
    return 0 if all(check.result() for check in checks) else GapError.exit_code


if __name__ == "__main__":
    sys.exit(main())
