"""Maps a program to a tile of one segment, so that a grid's size needs no read from the device."""

import triton
import triton.language as tl


def tile_count(rows: int, segments: int, tile_rows: int) -> int:
    """Programs enough for any split of `rows` into `segments`."""
    return rows // tile_rows + segments


@triton.jit
def find_tile(starts, segments, rows_per_entry, ROWS: tl.constexpr):
    """This program's segment and its first row within it, which may lie past the segment's end.

    Segment s begins at entry starts[s], and owns the programs from its first row // ROWS + s.
    """
    program = tl.program_id(0)
    low = 0
    high = segments
    while high - low > 1:
        middle = (low + high) // 2
        if tl.load(starts + middle) * rows_per_entry // ROWS + middle <= program:
            low = middle
        else:
            high = middle
    return low, (program - tl.load(starts + low) * rows_per_entry // ROWS - low) * ROWS
