"""The vLLM plugin's cache writer, which needs only Triton."""

import pytest
import torch

pytest.importorskip("triton")

from tests.integrations import cache_writer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_number_rounds_as_in_torch(dtype):
    cache_writer.check_every_number_rounds_as_in_torch("cuda", dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_only_the_named_slots_change(cache_dtype):
    cache_writer.check_only_the_named_slots_change("cuda", cache_dtype)
