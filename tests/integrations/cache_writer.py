"""Checks of the cache writer, for Triton's interpreter and for a GPU."""

import torch

from archwheel.triton_kernels.cache_writer import write_cache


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
