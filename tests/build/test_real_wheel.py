"""The README's wheel: this checkout's kernels for 8.6 and 12.1."""

import os
import subprocess
import sys
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.project.table import kernel_table
from tests.build.toy_tree import manifest_of


def test_it_holds_different_code_per_gpu(built_wheel):
    manifest = manifest_of(built_wheel)
    assert manifest.version.endswith("+cu130.sm86.sm121")
    assert list(manifest.ops) == list(kernel_table())
    gemm = manifest.ops["fused_a_gemm"]
    assert [gemm.variants_for(sm)[0].name for sm in (Sm(8, 6), Sm(12, 1))] == ["sm80", "sm90"]


def test_it_loads_with_every_op_registered(built_site):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("load_check.py")],
        env=os.environ | {"PYTHONPATH": str(built_site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert all(f"archwheel::{name}" in result.stdout for name in kernel_table())
