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
from archwheel.triton_kernels.norm import norm_kernel, routing_norm_kernel

heads = {"heads": 8, "padded_heads": 8, "query_heads": 64, "padded_query_heads": 64, "dim": 64}
writer = ["*bf16"] * 2 + ["*u8"] * 2 + ["*i64", "*fp32", "*fp32", "*i64", "*fp32"] + ["*bf16"] * 2
norm, row = ["*bf16"] * 5 + ["i32", "i32", "fp32"], {"width": 2880, "padded_width": 4096}
for kernel, types, sizes in (
    (write_kernel, writer + ["i32"] * 9, heads | {"page_size": 16, "scale_count": 1}),
    (norm_kernel, norm, row),
    (routing_norm_kernel, norm + ["*bf16"] * 3, row | {"experts": 32, "own_experts": 4}),
):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * (len(sizes) + 1), strict=True))
    for sm in (80, 86, 90, 120):
        source = ASTSource(kernel, signature, sizes | {"dependent": sm >= 90})
        compiled = triton.compile(source, target=GPUTarget("cuda", sm, 32)).asm
        assert compiled["cubin"] and ("griddepcontrol.wait" in compiled["ptx"]) == (sm >= 90)
"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on the NaNs and infinities
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_number_rounds_as_in_torch(dtype):
    cache_writer.check_every_number_rounds_as_in_torch("cpu", dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_only_the_named_slots_change(cache_dtype):
    cache_writer.check_only_the_named_slots_change("cpu", cache_dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_rope_turns_queries_and_keys(cache_dtype):
    cache_writer.check_rope_turns_queries_and_keys("cpu", cache_dtype)


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, 2880), (torch.float16, 64)], ids=str)
def test_the_norm_matches_torch(dtype, width):
    cache_writer.check_the_norm_matches_torch("cpu", dtype, width)


@pytest.mark.parametrize(("tokens", "experts"), [(1, 32), (3, 6), (17, 128)])
def test_the_router_in_the_norm_matches_torch(tokens, experts):
    cache_writer.check_the_router_in_the_norm_matches_torch(
        "cpu", torch.float16, tokens, experts, 96
    )


def test_they_compile_for_gpus_with_and_without_e4m3_and_dependent_launch(tmp_path):
    (tmp_path / "compile.py").write_text(COMPILE)
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, tmp_path / "compile.py"], env=environment, check=True)
