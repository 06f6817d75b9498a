"""Checks of the plugin's cache writer and norm, for Triton's interpreter and for a GPU."""

import torch

from archwheel.triton_kernels.cache_writer import Rotation, write_cache
from archwheel.triton_kernels.norm import add_and_norm, add_norm_and_route


def check_every_number_rounds_as_in_torch(device, dtype):
    numbers = torch.arange(-(2**15), 2**15, device=device).short().view(dtype).view(-1, 8, 128)
    scales = torch.tensor([[1.0], [0.37]], device=device)
    pages = torch.zeros(2, len(numbers) // 16, 16, 8, 128, dtype=torch.uint8, device=device)
    write_cache(numbers, numbers, *pages, torch.arange(len(numbers), device=device), *scales)
    for stored, scale in zip(pages, scales, strict=True):
        expected = (numbers.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        found = stored.view(torch.float8_e4m3fn).view(numbers.shape)
        torch.testing.assert_close(found.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


def check_only_the_named_slots_change(device, cache_dtype):
    """With three heads that are not adjacent in the cache, and a scale for each."""
    torch.manual_seed(0)
    key, value = torch.randn(5, 6, 64, device=device).bfloat16().chunk(2, dim=1)
    slots = torch.tensor([17, -1, 0, 47], device=device)
    scales = torch.rand(2, 3, device=device) + 0.5
    cache = torch.ones(3, 3, 16, 128, dtype=cache_dtype, device=device).transpose(1, 2)
    expected = cache.clone()
    write_cache(key, value, *cache.chunk(2, dim=-1), slots, *scales)
    if cache_dtype == torch.uint8:
        key, value = (
            (each.float() / scale[:, None]).to(torch.float8_e4m3fn).view(torch.uint8)
            for each, scale in zip((key, value), scales, strict=True)
        )
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            expected[divmod(slot, 16)] = torch.cat([key[token], value[token]], dim=-1)
    assert torch.equal(cache, expected)


def check_rope_turns_queries_and_keys(device, cache_dtype):
    """On slices of one projection, against a product of complex numbers."""
    torch.manual_seed(0)
    query, key, value = torch.randn(4, 30, 64, device=device).bfloat16().split([24, 3, 3], dim=1)
    slots, positions = torch.tensor([[17, -1, 0, 5], [9, 0, 3, 9]], device=device)
    turns = torch.polar(torch.tensor(1.3), 7 * torch.rand(10, 32)).to(device)
    rotation = Rotation(
        positions, torch.cat([turns.real, turns.imag], -1), query, query.new_empty(query.shape)
    )
    scales = torch.full((2, 1), 0.5, device=device)
    pages = torch.zeros(2, 2, 16, 3, 64, dtype=cache_dtype, device=device)
    write_cache(key, value, *pages, slots, *scales, rotation)

    def turned(heads):
        product = torch.complex(*heads.float().chunk(2, dim=-1)) * turns[positions, None]
        return torch.cat([product.real, product.imag], -1)

    torch.testing.assert_close(rotation.rotated_query.float(), turned(query), rtol=8e-3, atol=1e-5)
    is_float8 = cache_dtype == torch.uint8
    stored = pages.view(torch.float8_e4m3fn).float() * 0.5 if is_float8 else pages.float()
    expected = torch.zeros_like(stored)
    expected.flatten(1, 2)[:, slots[slots >= 0]] = torch.stack([turned(key), value])[:, slots >= 0]
    torch.testing.assert_close(stored, expected, rtol=7e-2 if is_float8 else 8e-3, atol=1e-3)


def check_the_norm_matches_torch(device, dtype, width):
    torch.manual_seed(0)
    x, residual = torch.randn(3, 2 * width, device=device).to(dtype).chunk(2, dim=1)
    x[1], residual[1] = 1e-3, 0  # where epsilon counts
    weight = torch.randn(width, device=device).to(dtype)
    total, normed = x.new_full((2, *x.shape), torch.nan)
    add_and_norm(x, residual, weight, 1e-5, total, normed)
    exact = x.float() + residual.float()
    expected = torch.nn.functional.rms_norm(exact, [width], weight.float(), 1e-5)
    torch.testing.assert_close(total, exact.to(dtype))
    torch.testing.assert_close(normed, expected.to(dtype))


def check_the_router_in_the_norm_matches_torch(device, dtype, tokens, experts, width):
    torch.manual_seed(0)
    x, residual = torch.randn(tokens, 2 * width, device=device).to(dtype).chunk(2, dim=1)
    weight, *router = (
        torch.randn(shape, device=device).to(dtype) for shape in (width, (experts, width), experts)
    )
    rows, expected_rows = x.new_full((2, 2, *x.shape), torch.nan)
    logits, beyond = x.new_full((tokens + 1, experts), torch.nan).split([tokens, 1])
    add_norm_and_route(x, residual, weight, 1e-5, *rows, *router, logits)
    add_and_norm(x, residual, weight, 1e-5, *expected_rows)
    torch.testing.assert_close(rows, expected_rows)
    exact = torch.nn.functional.linear(*(each.float() for each in (rows[1], *router)))
    torch.testing.assert_close(logits.float(), exact, rtol=1e-2, atol=1e-2 * width**0.5 / 8)
    assert beyond.isnan().all()
