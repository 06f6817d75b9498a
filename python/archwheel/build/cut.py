"""A slice's fatbin, cut from the one that was compiled for the whole list.

Through the compiler cache, each slice would pay for preprocessing and host code again.
"""

import struct
from collections.abc import Collection
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins

_HEADER = struct.Struct("<8sQ")  # the second field is the size of the entries
_ENTRY_SIZES = struct.Struct("<4xIQ")  # of its header, and of its padded payload


def cut_fatbin(compiled_object: Path, images: Collection[Image]) -> bytes | None:
    """The object's fatbin with exactly these images, or None if it cannot supply them."""
    data = compiled_object.read_bytes()
    fatbins = find_fatbins(Elf(data))
    if len(fatbins) != 1 or fatbins[0].relocatable:
        return None
    (fatbin,) = fatbins
    if not set(images) <= {entry.image for entry in fatbin.entries}:
        return None
    kept, start = b"", fatbin.offset + _HEADER.size
    for entry in fatbin.entries:
        end = start + sum(_ENTRY_SIZES.unpack_from(data, start))
        kept += data[start:end] if entry.image in images else b""
        start = end
    return _HEADER.pack(_HEADER.unpack_from(data, fatbin.offset)[0], len(kept)) + kept
