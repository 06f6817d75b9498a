"""The part of a built or sliced wheel's version after the plus sign. Standard library only."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm

FAT = "fat"

_IMAGE = r"(?:sm|ptx)[0-9]{2,3}[af]?"
_ORIGIN = (
    r"(?:(?P<upstream>[a-z0-9.]+?)\.)??(?:(?P<stack>cu[0-9]+)\.)?(?:torch(?P<torch>[0-9]+)\.)?"
)
_LOCAL_VERSION = re.compile(
    rf"{_ORIGIN}(?P<slice>{FAT}|{_IMAGE}(?:\.{_IMAGE})*)(?:\.x(?P<custom>[0-9a-f]+))?"
)


@dataclass(frozen=True)
class LocalVersion:
    """Written as upstream.stack.torch.slice.custom, without the parts that are empty."""

    stack: str  # "cu130"; empty in a slice of a wheel whose version names no CUDA
    slice: str  # "fat", "sm86", "sm86.sm121", "sm90a", "sm86.ptx86"
    custom: str | None = None  # a hash of the plan, when an option changed the contents
    torch: str = ""  # "211", if it loads only under torch 2.11
    upstream: str = ""  # the project's own local version, such as "git1a2b"

    @classmethod
    def parse(cls, version: str) -> "LocalVersion | None":
        """From a whole version such as "0.1.0+cu130.sm86". None if it names no GPU."""
        match = _LOCAL_VERSION.fullmatch(version.partition("+")[2])
        if match is None:
            return None
        stack, torch, upstream = (match[part] or "" for part in ("stack", "torch", "upstream"))
        return cls(stack, match["slice"], match["custom"], torch, upstream)

    @property
    def images(self) -> tuple[Image, ...]:
        """What `slice` names. A fat wheel's name lists nothing."""
        names = self.slice.replace("sm", "sm_").replace("ptx", "compute_").split(".")
        return () if self.slice == FAT else tuple(map(Image.from_name, names))

    def __str__(self) -> str:
        torch, custom = self.torch and f"torch{self.torch}", self.custom and f"x{self.custom}"
        return ".".join(filter(None, [self.upstream, self.stack, torch, self.slice, custom]))


def slice_name(entries: Iterable[Image | Sm]) -> str:
    """The name of a slice with these SMs or images, such as sm86.sm121."""
    images = {entry if isinstance(entry, Image) else Image(entry) for entry in entries}
    return ".".join(
        f"{'ptx' if image.ptx else 'sm'}{image.sm.number}{image.suffix}"
        for image in sorted(images, key=lambda image: (image.ptx, image))
    )


def torch_label(version: str) -> str:
    """`LocalVersion.torch` for a torch version: "211" for "2.11.0+cu130"."""
    return "".join(re.findall(r"[0-9]+", version)[:2])


def sliced_version(version: str, name: str) -> str:
    """A normalized `version` that names the slice `name`, in place of any GPUs it named."""
    public, _, local = version.partition("+")
    label = LocalVersion.parse(version)
    if label is None:
        return f"{public}+{local}.{name}" if local else f"{public}+{name}"
    return f"{public}+{replace(label, slice=name)}"
