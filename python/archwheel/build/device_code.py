"""The device code in the build's object files: which kernels each holds, and its hashes."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from archwheel.arch.image import Image, choose_image
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins


class DeviceCode(NamedTuple):
    """What one source was compiled to."""

    kernels: frozenset[str]
    hashes: Mapping[Image, str]


def read_device_code(compiled_object: Path) -> DeviceCode:
    data = compiled_object.read_bytes()
    fatbins = find_fatbins(Elf(data))
    entries = [entry for fatbin in fatbins for entry in fatbin.entries if not entry.opaque]
    return DeviceCode(
        frozenset(name for entry in entries for name in entry.open(data).kernels),
        {entry.image: hashlib.sha256(entry.payload(data)).hexdigest() for entry in entries},
    )


def image_hashes(
    images: Iterable[Image], kernels: Collection[str], units: Iterable[DeviceCode]
) -> dict[Image, str]:
    """For each image of a variant, one hash of every unit that holds one of its kernels."""
    used = [unit for unit in units if not unit.kernels.isdisjoint(kernels)]
    hashes = {}
    for image in images:
        parts = sorted(_hash_for(unit, image) for unit in used)
        hashes[image] = hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
    return hashes


def _hash_for(unit: DeviceCode, image: Image) -> str:
    """A unit of another variant has that one's images: sm_90, say, beside the caller's sm_90a."""
    loaded = image if image in unit.hashes else choose_image(unit.hashes, image.sm)
    return unit.hashes[loaded] if loaded else ""
