import pytest
import torch

from archwheel import ops
from archwheel.selftest import cases
from tests.ops.triton_cases import HARD_CASES, check_triton


@pytest.fixture
def widest_dtype():
    return torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_cases(name):
    check_triton(*HARD_CASES[name](device="cuda", dtype=torch.float16))


def test_attention_at_gpt_oss_sizes(widest_dtype):
    for window in (None, 128):
        for lengths in ([(8192, 8192)], [(1, 32768), (300, 4096), *[(1, 1000)] * 30]):
            inputs = cases.attention_inputs(lengths, window=window, dtype=widest_dtype)
            check_triton("sink_attention", inputs)


def test_moe_at_gpt_oss_sizes(widest_dtype):
    experts = ops.Mxfp4Experts.from_checkpoint(*cases.random_checkpoint())
    for tokens in (1, 4096):
        check_triton("mxfp4_moe", cases.moe_inputs(tokens, experts, dtype=widest_dtype))


def test_page_offsets_past_32_bits(widest_dtype):
    inputs = cases.attention_inputs([(3, 40)], dtype=widest_dtype)
    first_page = 2**31 // inputs["k"].stride(0)
    cache = inputs["k"].new_empty((first_page + len(inputs["k"]), *inputs["k"].shape[1:]))
    cache[first_page:] = inputs["k"]
    table = inputs["block_table"] + first_page
    check_triton("sink_attention", inputs | {"k": cache, "v": cache, "block_table": table})
