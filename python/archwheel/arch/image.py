"""Device-code images and the one rule for which of them a GPU runs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from archwheel.arch.sm import RENAMED, Sm, tegra_sms

# Before it, Tegra had no binary compatibility with other GPUs.
FIRST_CUDA_SHARED_WITH_TEGRA = (13, 2)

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

    def runs_on(self, device: Sm, cuda: tuple[int, ...] | None = None) -> bool:
        """`cuda` is the release that built it, such as (13, 2). It matters only on a Jetson."""
        if self.ptx and not self.suffix:
            return device >= self.sm
        built_for, device = RENAMED.get(self.sm, self.sm), RENAMED.get(device, device)
        if self.suffix == "a" or built_for in tegra_sms():
            return device == built_for
        if device in tegra_sms() and (cuda or ()) < FIRST_CUDA_SHARED_WITH_TEGRA:
            return False
        return device.major == built_for.major and device.minor >= built_for.minor

    @property
    def reach(self) -> str:
        """`runs_on` in words, such as "sm_120a runs on 12.0 only"."""
        if self.ptx and not self.suffix:
            return f"{self} runs on {self.sm} and later"
        if self.suffix == "a" or self.sm in tegra_sms():
            return f"{self} runs on {RENAMED.get(self.sm, self.sm)} only"
        return f"{self} runs on {self.sm} and later {self.sm.major}.x"

    def reach_for(self, device: Sm) -> str:
        """`reach`, with the exception for Jetsons where that is what keeps it off `device`."""
        if self.runs_on(device, FIRST_CUDA_SHARED_WITH_TEGRA) and not self.runs_on(device):
            cuda = ".".join(map(str, FIRST_CUDA_SHARED_WITH_TEGRA))
            return f"{self} runs on {device}, a Jetson, only if CUDA {cuda} or later built it"
        return self.reach

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.sm.number}{self.suffix}"


def choose_image(
    images: Iterable[Image], device: Sm, cuda: tuple[int, ...] | None = None
) -> Image | None:
    """The image that the driver takes from one fatbin: a cubin before PTX, then the closest."""
    return max(
        (image for image in images if image.runs_on(device, cuda)),
        key=lambda image: (not image.ptx, image.sm, _SUFFIX_RANK[image.suffix]),
        default=None,
    )
