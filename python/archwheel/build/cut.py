"""A slice's fatbin, cut from the one that was compiled for the whole list.

Through the compiler cache, each slice would pay for preprocessing and host code again.
"""

from collections.abc import Collection
from pathlib import Path

from archwheel.arch.image import Image
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins, keep_images


def cut_fatbin(compiled_object: Path, images: Collection[Image]) -> bytes | None:
    """The object's fatbin with exactly these images, or None if it cannot supply them."""
    data = compiled_object.read_bytes()
    fatbins = find_fatbins(Elf(data))
    if len(fatbins) != 1 or fatbins[0].relocatable:
        return None
    (fatbin,) = fatbins
    if not set(images) <= {entry.image for entry in fatbin.entries}:
        return None
    return keep_images(data, fatbin, images)
