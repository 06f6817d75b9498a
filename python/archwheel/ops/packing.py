"""The one layout of MXFP4 weights that every back end reads; docs/kernels/moe.md draws it.

A matrix is cut into tiles of 32 rows by one block of 32 columns, so no size needs padding. A tile
is 128 little-endian words and then 32 scale bytes. Word `16 * (row // 4) + 4 * (column // 8) +
row % 4` holds eight neighbouring codes of a row, at the bits that `CODE_BITS` gives.

A block's scale is stored relative to the largest in its row, which is kept apart as the row's
exponent. That keeps any row within the range of a 16-bit float:

    weight = code * 2 ** (stored scale - 254) * 2 ** (row exponent - 127)
"""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

BLOCK = 32
BLOCK_BYTES = 16
TILE_ROWS = 32
TILE_CODE_BYTES = TILE_ROWS * BLOCK_BYTES
TILE_BYTES = TILE_CODE_BYTES + TILE_ROWS
LARGEST_SCALE = 254
SCALE_BIAS = 127

# Where a word keeps bits 0 to 3 of each of its codes. One rotation or multiplication and one mask
# then put two codes where a pair of bfloat16 has its signs and lowest exponents.
CODE_BITS = (
    (6, 7, 8, 15),
    (22, 23, 24, 31),
    (9, 10, 11, 18),
    (25, 26, 27, 2),
    (12, 13, 14, 21),
    (28, 29, 30, 5),
    (3, 4, 0, 1),
    (19, 20, 16, 17),
)

_PACKED_BITS = tuple(bit for code in CODE_BITS for bit in code)
_SCALE_PERIOD = LARGEST_SCALE + 1
# Checkpoint bytes packed at a time. Temporaries take about ten times as much.
_STEP_BYTES = 4 << 20


def pack(blocks: Tensor, scales: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Turns blocks [E, N, K/32, 16] and scales [E, N, K/32] into tiles and row exponents."""
    experts, rows, row_blocks = scales.shape
    shape = (experts, rows // TILE_ROWS, row_blocks, TILE_BYTES)
    tiles = torch.empty(shape, dtype=torch.uint8, device=device)
    exponents = torch.zeros((experts, rows), dtype=torch.uint8, device=device)
    if tiles.numel() == 0 or tiles.is_meta:
        return tiles, exponents
    tables = _bit_tables(_PACKED_BITS).to(device)
    for expert in range(experts):
        for part in _row_ranges(rows, row_blocks):
            codes = torch.empty(blocks[expert, part].shape, dtype=torch.uint8, device=device)
            words = codes.copy_(blocks[expert, part]).view(torch.int32)
            relative, largest = _relative_scales(words, scales[expert, part].to(device))
            target = tiles[expert, part.start // TILE_ROWS : part.stop // TILE_ROWS]
            # [strip, row // 4, row % 4, block, word] -> [strip, block, row // 4, word, row % 4]
            words = _move_bits(words, tables).view(-1, 8, 4, row_blocks, 4).permute(0, 3, 1, 4, 2)
            target[..., :TILE_CODE_BYTES] = words.flatten(2).contiguous().view(torch.uint8)
            target[..., TILE_CODE_BYTES:] = relative.view(-1, TILE_ROWS, row_blocks).mT
            exponents[expert, part] = largest
    return tiles, exponents


def unpack(tiles: Tensor, exponents: Tensor) -> Tensor:
    """Turns tiles [..., N/32, K/32, 544] and exponents [..., N] into float32 [..., N, K]."""
    shape = (*exponents.shape, tiles.shape[-2] * BLOCK)
    if tiles.numel() == 0:
        return torch.zeros(shape, dtype=torch.float32, device=tiles.device)
    words, scales = _rows(tiles, exponents)
    # In two factors, because the scales of bytes 0 and 255 are not normal float32 numbers.
    power = scales[..., None, None] - SCALE_BIAS
    weights = _decode(words[..., None]).mul_(_power_of_two(power >> 1))
    return weights.mul_(_power_of_two(power - (power >> 1))).reshape(shape)


def restore(tiles: Tensor, exponents: Tensor) -> tuple[Tensor, Tensor]:
    """The blocks and scales that `pack` was given."""
    shape = (*exponents.shape, tiles.shape[2])
    blocks, scales = tiles.new_empty((*shape, BLOCK_BYTES)), tiles.new_empty(shape)
    if tiles.numel() == 0 or tiles.is_meta:
        return blocks, scales
    tables = _bit_tables(tuple(map(_PACKED_BITS.index, range(32)))).to(tiles.device)
    for expert in range(shape[0]):
        words, scales[expert] = _rows(tiles[expert], exponents[expert])
        blocks[expert] = _move_bits(words, tables).view(torch.uint8).view(blocks.shape[1:])
    return blocks, scales


def _rows(tiles: Tensor, exponents: Tensor) -> tuple[Tensor, Tensor]:
    """Words [rows, blocks, 4] and the checkpoint's scale bytes [rows, blocks], as int32."""
    row_blocks = tiles.shape[-2]
    tiles = tiles.reshape(-1, row_blocks, TILE_BYTES)
    words = tiles[..., :TILE_CODE_BYTES].contiguous().view(torch.int32)
    words = words.view(-1, row_blocks, 8, 4, 4).permute(0, 2, 4, 1, 3).reshape(-1, row_blocks, 4)
    relative = tiles[..., TILE_CODE_BYTES:].mT.reshape(-1, row_blocks).int()
    scales = relative + exponents.reshape(-1, 1).int() - LARGEST_SCALE
    return words, torch.where(scales < 0, scales + _SCALE_PERIOD, scales)


def _row_ranges(rows: int, row_blocks: int) -> Iterator[slice]:
    step = max(1, _STEP_BYTES // (row_blocks * TILE_CODE_BYTES)) * TILE_ROWS
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def _relative_scales(words: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    # A block of zeros may carry any scale, so it does not set the row's exponent. Where its scale
    # is larger still, the stored byte wraps around, and `restore` can undo that.
    has_weights = (words & 0x77777777).amax(-1) != 0
    scales = scales.to(torch.int16)
    largest = (scales * has_weights).amax(-1)
    relative = (scales - largest[:, None] + LARGEST_SCALE).clamp(min=0) % _SCALE_PERIOD
    return relative.to(torch.uint8).contiguous(), largest.to(torch.uint8)


@cache
def _bit_tables(destinations: tuple[int, ...]) -> Tensor:
    """For each half of a word and each of its values, the word with those bits moved."""
    values = torch.arange(1 << 16, dtype=torch.int32, device="cpu")
    tables = torch.zeros((2, 1 << 16), dtype=torch.int32, device="cpu")
    for source, destination in enumerate(destinations):
        tables[source // 16] |= (values >> source % 16 & 1) << destination
    return tables


def _move_bits(words: Tensor, tables: Tensor) -> Tensor:
    words = words.flatten()
    moved = tables[0].index_select(0, words & 0xFFFF)
    return moved.bitwise_or_(tables[1].index_select(0, words >> 16 & 0xFFFF))


def _decode(words: Tensor) -> Tensor:
    """The eight codes of each word [..., 1], unscaled, in the same steps as the kernels."""
    pairs = (
        words,
        words >> 3 & 0x1FFFFFFF | words << 29,
        words >> 6 & 0x03FFFFFF | words << 26,
        (words & 0x001B001B) * 0x4108,
    )
    halves = torch.cat(pairs, dim=-1).view(torch.int16)
    # By way of float16, which is exact even where float32 subnormals are flushed.
    halves = (halves & 0x01C0) << 3 | halves & -0x8000
    return halves.view(torch.float16).float().mul_(2.0**14)


def _power_of_two(power: Tensor) -> Tensor:
    return (power + SCALE_BIAS << 23).view(torch.float32)
