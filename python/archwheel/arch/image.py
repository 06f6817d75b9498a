"""Device-code images and the one rule for which of them a GPU runs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from archwheel.arch.sm import Sm

_IMAGE_NAME = re.compile(r"(sm|compute)_(\d{2,3})([af]?)")
_SUFFIX_RANK = {"": 0, "f": 1, "a": 2}


class Image(NamedTuple):
    """A cubin such as sm_90a, or PTX such as compute_86."""

    sm: Sm
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def from_name(cls, name: str) -> "Image":
        match = _IMAGE_NAME.fullmatch(name)
        if match is None:
            raise ValueError(f"{name!r} is not an image name such as sm_86 or compute_90a")
        return cls(Sm.from_number(int(match[2])), match[3], match[1] == "compute")

    def runs_on(self, device: Sm) -> bool:
        if self.suffix == "a":
            return device == self.sm
        if self.ptx and not self.suffix:
            return device >= self.sm
        return device.major == self.sm.major and device.minor >= self.sm.minor

    @property
    def reach(self) -> str:
        """`runs_on` in words, such as "sm_120a runs on 12.0 only"."""
        if self.suffix == "a":
            return f"{self} runs on {self.sm} only"
        if self.ptx and not self.suffix:
            return f"{self} runs on {self.sm} and later"
        return f"{self} runs on {self.sm} and later {self.sm.major}.x"

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.sm.number}{self.suffix}"


def choose_image(images: Iterable[Image], device: Sm) -> Image | None:
    """The image that the driver takes from one fatbin: a cubin before PTX, then the closest."""
    return max(
        (image for image in images if image.runs_on(device)),
        key=lambda image: (not image.ptx, image.sm, _SUFFIX_RANK[image.suffix]),
        default=None,
    )
