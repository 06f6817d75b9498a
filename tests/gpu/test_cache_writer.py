"""The vLLM plugin's cache writer and norm, which need only Triton."""

import pytest
import torch

pytest.importorskip("triton")

from archwheel import ops
from archwheel.triton_kernels.cache_writer import Rotation, write_cache
from archwheel.triton_kernels.norm import add_and_norm, add_norm_and_route
from tests.integrations import cache_writer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_number_rounds_as_in_torch(dtype):
    cache_writer.check_every_number_rounds_as_in_torch("cuda", dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_only_the_named_slots_change(cache_dtype):
    cache_writer.check_only_the_named_slots_change("cuda", cache_dtype)


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_rope_turns_queries_and_keys(cache_dtype):
    cache_writer.check_rope_turns_queries_and_keys("cuda", cache_dtype)


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, 2880), (torch.float16, 64)], ids=str)
def test_the_norm_matches_torch(dtype, width):
    cache_writer.check_the_norm_matches_torch("cuda", dtype, width)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("tokens", "experts"), [(1, 32), (3, 6), (64, 32), (65, 32), (16, 128)])
def test_the_router_in_the_norm_matches_torch(dtype, tokens, experts):
    cache_writer.check_the_router_in_the_norm_matches_torch("cuda", dtype, tokens, experts, 2880)


def test_a_chain_that_starts_early_gives_what_one_in_strict_order_does(monkeypatch):
    """In a graph, where the kernels follow each other closely enough to overlap."""
    torch.manual_seed(0)
    width, steps = 2880, 40
    start = torch.randn(2, 4, width, device="cuda").bfloat16()
    weight = (torch.randn(width, width, device="cuda") / width**0.5).bfloat16()
    gain = torch.randn(width, device="cuda").bfloat16()
    turns = torch.rand(4, 64, device="cuda")
    slots, scale = torch.arange(4, device="cuda"), torch.ones(1, device="cuda")

    def chain():
        x, residual = start
        pages, logits = x.new_zeros(2, 1, 16, 1, 64), x.new_zeros(steps, 4, 32)
        for step in range(steps):
            total, normed, rotated = x.new_empty(3, *x.shape)
            norm = x, residual, gain, 1e-5, total, normed
            if step % 2:
                add_norm_and_route(*norm, weight[:32], gain[:32], logits[step])
            else:
                add_and_norm(*norm)
            heads = ops.fused_a_gemm(normed, weight).view(4, -1, 64)
            rotation = Rotation(slots, turns, heads, rotated.view(heads.shape))
            write_cache(heads[:, :1], heads[:, 1:2], *pages, slots, scale, scale, rotation)
            x, residual = ops.fused_a_gemm(rotated, weight), total
        return x, pages, logits

    with monkeypatch.context() as patch:
        patch.setenv("ARCHWHEEL_DEPENDENT_LAUNCH", "0")
        expected = chain()
    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = chain()
    for _ in range(20):
        graph.replay()
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
