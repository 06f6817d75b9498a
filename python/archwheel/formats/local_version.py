"""The part of a built wheel's version after the plus sign. Standard library only."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm

FAT = "fat"

_IMAGE = r"(?:sm|ptx)[0-9]{2,3}[af]?"
_LOCAL_VERSION = re.compile(rf"(cu[0-9]+)\.({FAT}|{_IMAGE}(?:\.{_IMAGE})*)(?:\.x([0-9a-f]+))?")


@dataclass(frozen=True)
class LocalVersion:
    stack: str  # "cu130"
    slice: str  # "fat", "sm86", "sm86.sm121", "sm90a", "sm86.ptx86"
    custom: str | None = None  # a hash of the plan, when an option changed the contents

    @classmethod
    def parse(cls, version: str) -> "LocalVersion | None":
        """From a whole version such as "0.1.0+cu130.sm86". None if it has no such part."""
        match = _LOCAL_VERSION.fullmatch(version.partition("+")[2])
        return None if match is None else cls(match[1], match[2], match[3])

    def __str__(self) -> str:
        return f"{self.stack}.{self.slice}" + (f".x{self.custom}" if self.custom else "")


def slice_name(entries: Iterable[Image | Sm]) -> str:
    """The name of a slice with these SMs or images, such as sm86.sm121."""
    images = {entry if isinstance(entry, Image) else Image(entry) for entry in entries}
    return ".".join(
        f"{'ptx' if image.ptx else 'sm'}{image.sm.number}{image.suffix}"
        for image in sorted(images, key=lambda image: (image.ptx, image))
    )
