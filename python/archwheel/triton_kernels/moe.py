"""One grouped GEMM for both projections. A tile's rows are (token, expert) pairs of one expert,
whose weights are decoded as they are read. `archwheel.ops.packing` defines their layout."""

import triton
import triton.language as tl

from archwheel.triton_kernels.tiles import find_tile

TILE_BYTES = tl.constexpr(544)
TILE_CODE_BYTES = tl.constexpr(512)


@triton.jit
def load_weights(strips, channels, first, depth, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    """Float32 [COLUMNS, DEPTH] from column `first` on, relative to each channel's exponent."""
    word = first // 8 + tl.arange(0, DEPTH // 8)[None, :]
    row = channels[:, None] % 32
    tile = strips[:, None] + word // 4 * TILE_BYTES
    present = word * 8 < depth
    offset = 16 * (row // 4) + 4 * (word % 4) + row % 4
    bits = tl.load(tile.to(tl.pointer_type(tl.uint32)) + offset, present, 0)
    stored_scale = tl.load(tile + TILE_CODE_BYTES + row, present, 0).to(tl.int32)

    even_pairs = tl.interleave(bits, bits >> 6 | bits << 26)
    odd_pairs = tl.interleave(bits >> 3 | bits << 29, (bits & 0x001B001B) * 0x4108)
    pairs = tl.interleave(even_pairs, odd_pairs)
    pairs = (pairs & 0x01C001C0) << 3 | pairs & 0x80008000
    halves = tl.interleave(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16))
    # Read as float16, a code is 2^-14 of its value.
    codes = halves.to(tl.float16, bitcast=True).to(tl.float32).reshape(COLUMNS, DEPTH // 8, 8)
    scale = (tl.maximum(stored_scale - 254 + 14 + 127, 0) << 23).to(tl.float32, bitcast=True)
    return (codes * scale[:, :, None]).reshape(COLUMNS, DEPTH)


@triton.jit(do_not_specialize=["experts", "pairs_per_row"])
def projection_kernel(
    x, out, tiles, exponents, bias, starts, sorted_pairs,
    x_row, pairs_per_row, experts, width, depth, alpha, limit,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GATED: tl.constexpr,
):  # fmt: skip
    expert, first_row = find_tile(starts, experts, 1, ROWS)
    start = tl.load(starts + expert) + first_row
    end = tl.load(starts + expert + 1)
    if start >= end:
        return
    rows = start + tl.arange(0, ROWS)
    pair = tl.load(sorted_pairs + rows, rows < end, 0)[:, None]
    real = (rows < end)[:, None]

    # Columns past the width repeat the last one, and are not stored.
    first_column = tl.program_id(1) * COLUMNS
    channels = tl.minimum(first_column + tl.arange(0, COLUMNS), width - 1)
    channels += expert.to(tl.int64) * width
    strips = tiles + channels // 32 * (depth // 32) * TILE_BYTES
    result = tl.zeros([ROWS, COLUMNS], tl.float32)
    first = 0
    while first < depth:
        inner = first + tl.arange(0, DEPTH)[None, :]
        inputs = tl.load(x + pair // pairs_per_row * x_row + inner, real & (inner < depth), 0.0)
        weights = load_weights(strips, channels, first, depth, COLUMNS, DEPTH)
        result = tl.dot(inputs, tl.trans(weights.to(inputs.dtype)), result)
        first += DEPTH
    result *= tl.exp2(tl.load(exponents + channels).to(tl.float32) - 127)[None, :]
    result += tl.load(bias + channels)[None, :]

    if GATED:
        gate, up = result.reshape(ROWS, COLUMNS // 2, 2).split()
        gate = tl.minimum(gate, limit, tl.PropagateNan.ALL)
        activated = gate * tl.sigmoid(alpha * gate) * (tl.clamp(up, -limit, limit) + 1)
        halved = first_column // 2 + tl.arange(0, COLUMNS // 2)[None, :]
        tl.store(out + pair * (width // 2) + halved, activated, real & (halved < width // 2))
    else:
        columns = first_column + tl.arange(0, COLUMNS)[None, :]
        tl.store(out + pair * width + columns, result, real & (columns < width))
