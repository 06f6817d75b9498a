import os
import subprocess
import sys

import pytest
import torch

from tests.integrations import cache_writer

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from archwheel.triton_kernels.cache_writer import write_kernel

sizes = {"page_size": 16, "heads": 8, "padded_heads": 8, "dim": 64, "scale_count": 1}
types = ["*bf16"] * 2 + ["*u8"] * 2 + ["*i64"] + ["*fp32"] * 2 + ["i32"] * 7 + ["constexpr"] * 5
source = ASTSource(write_kernel, dict(zip(write_kernel.arg_names, types, strict=True)), sizes)
for sm in (80, 86, 90, 120):
    assert triton.compile(source, target=GPUTarget("cuda", sm, 32)).asm["cubin"]
"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on the NaNs and infinities
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_number_rounds_as_in_torch(dtype):
    cache_writer.check_every_number_rounds_as_in_torch("cpu", dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_only_the_named_slots_change(cache_dtype):
    cache_writer.check_only_the_named_slots_change("cpu", cache_dtype)


def test_e4m3_compiles_for_gpus_with_and_without_it(tmp_path):
    (tmp_path / "compile.py").write_text(COMPILE)
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, tmp_path / "compile.py"], env=environment, check=True)
