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
from archwheel.kernel_table import kernel_table

TOOLS = ("memcheck", "racecheck")


def sanitize(tool):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--kernel-name", "kernel_substring=archwheel"]
    command += [sys.executable, "-m", "pytest", "-q", "-m", "sanitizer", Path(__file__).parent]
    # Inside one of torch's pooled blocks, an overrun would look like a valid access.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    result = subprocess.run(
        [*command, *sys.argv[1:]], env=environment, stdout=subprocess.PIPE, text=True
    )
    print(f"--- {tool}\n{result.stdout}", flush=True)
    return result.returncode == 0


def main():
    if shutil.which("compute-sanitizer") is None:
        print("put the CUDA toolkit's compute-sanitizer on PATH", file=sys.stderr)
        return ToolchainError.exit_code
    choices = [ops.support(op) for op in kernel_table()]
    if not any(choice.variant for choice in choices):
        print("no compiled variant runs here", *choices, sep="\n", file=sys.stderr)
        return ToolchainError.exit_code
    with ThreadPoolExecutor() as pool:
        return 0 if all(list(pool.map(sanitize, TOOLS))) else GapError.exit_code


if __name__ == "__main__":
    sys.exit(main())
