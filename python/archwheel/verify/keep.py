"""Which images a slice keeps. The slicer cuts by this rule, and the verifier says what it saves."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from archwheel.arch.image import FIRST_CUDA_SHARED_WITH_TEGRA, Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.binary.fatbin import Entry, Fatbin

_NVIDIA_DISTRIBUTION = re.compile(r"(nvidia|tensorrt|cutensor\w*|cuquantum)([-_.].*)?", re.I)
_NVIDIA_STEM = (
    r"(cublas(Lt|mp)?|cudart|cudensitymat|cudnn|cudss|cufftw?|cufftMp|cufile|cupti|curand"
    r"|cusolver(Mg|Mp)?|cusparse(Lt)?|custatevec|cutensor(Mg|Mp|net)?|nccl|npp[a-z]+|nvblas|nvcomp"
    r"|nvinfer|nvJitLink|nvjpeg(2k)?|nvrtc|nvshmem|nvtiff)"
)
# Wheels that bundle one put a hash into its name: libcublas-1a2b.so.12, libnvjpeg.1a2b.so.13.
_NVIDIA_LIBRARY = re.compile(
    rf"lib{_NVIDIA_STEM}([-_.].*)?\.so(\.[0-9.]+)?|{_NVIDIA_STEM}(64|[-_]).*\.dll"
)


def is_nvidias(distribution: str | None, library: str) -> bool:
    """NVIDIA's licence forbids modifying its libraries. `library` is a path or a soname."""
    return bool(
        _NVIDIA_DISTRIBUTION.fullmatch(distribution or "")
        or _NVIDIA_LIBRARY.fullmatch(PurePosixPath(library).name)
    )


def loaded_images(images: Collection[Image], target: Sm) -> set[Image]:
    """The one that the driver takes. A Jetson may take either of two, by the CUDA release."""
    choices = (choose_image(images, target, cuda) for cuda in (None, FIRST_CUDA_SHARED_WITH_TEGRA))
    return {image for image in choices if image}


def wanted_images(
    images: Collection[Image], targets: Iterable[Sm], ptx: Iterable[Image] = ()
) -> set[Image]:
    """What `targets` load, and the nearest to each PTX that was asked for, for later GPUs."""
    wanted = {image for target in targets for image in loaded_images(images, target)}
    for asked in ptx:
        offered = [image for image in images if image.ptx and image.suffix in ("", asked.suffix)]
        if offered:
            wanted.add(choose_image(offered, asked.sm) or min(offered))
    return wanted


def kept_entries(
    fatbin: Fatbin, targets: Iterable[Sm], ptx: Iterable[Image] = ()
) -> tuple[Entry, ...]:
    """A fatbin with nothing for the targets keeps its smallest image.

    A launch then fails with the error that it had before, and the verifier can still say why.
    """
    known = [entry for entry in fatbin.entries if not entry.opaque]
    wanted = wanted_images({entry.image for entry in known}, targets, ptx)
    if known and not wanted:
        wanted = {min(known, key=lambda entry: len(entry.extent)).image}
    return tuple(entry for entry in fatbin.entries if entry.opaque or entry.image in wanted)


def saved_bytes(fatbins: Iterable[Fatbin], targets: Collection[Sm]) -> int:
    """About how much smaller one library would be, unpacked, in one slice for all of `targets`."""
    return sum(
        sum(len(entry.extent) for entry in fatbin.entries)
        - sum(len(entry.extent) for entry in kept_entries(fatbin, targets))
        for fatbin in fatbins
        if not fatbin.embedded
    )
