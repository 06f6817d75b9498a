"""Whether a wheel's kernels serve an op on a GPU. Pure: explanation.py has the words."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.formats.manifest import BuiltVariant, Manifest
from archwheel.project.ops import Op
from archwheel.runtime.fit import Host, Misfit, Needs, misfit


@dataclass(frozen=True)
class Installation:
    """One package's wheel, and the torch and driver around it."""

    # None if it was installed without kernels.
    manifest: Manifest | None
    torch_version: str
    # torch.version.cuda: None for a build without CUDA.
    torch_cuda: str | None
    # The newest CUDA that the driver knows, if it could be read.
    driver_cuda: tuple[int, ...] | None = None
    load_error: str | None = None

    @property
    def needs(self) -> Needs:
        stack = self.manifest and self.manifest.stack
        return Needs(cuda=stack.cuda or None, torch=stack.torch_specifier) if stack else Needs()

    @property
    def torch(self) -> Host:
        return Host(torch=self.torch_version, torch_cuda=self.torch_cuda)

    @property
    def driver(self) -> Host:
        return Host(driver_cuda=self.driver_cuda)


class Obstacle(Enum):
    NO_KERNEL = auto()  # in any wheel
    NO_SUCH_VARIANT = auto()
    TORCH = auto()
    LOAD_ERROR = auto()
    NO_LIBRARY = auto()
    NO_IMAGE = auto()
    DRIVER = auto()  # too old for the PTX that this GPU would get


class Refusal(NamedTuple):
    obstacle: Obstacle
    misfit: Misfit | None = None
    # What there is instead.
    variants: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


class Kernel(NamedTuple):
    variant: BuiltVariant
    image: Image


def decide(
    op: Op,
    sm: Sm,
    found: Installation,
    variant: str | None = None,
    admits: Callable[[str], bool] = lambda _: True,
) -> Kernel | Refusal:
    """The best code for `sm`, or the first thing in its way.

    `variant` asks for only that one, and those that `admits` refuses count as unwritten.
    """
    built = found.manifest.ops.get(op.name) if found.manifest else None
    usable = [each for each in (built.variants_for(sm) if built else ()) if admits(each.name)]
    listed = [each.name for each in op.variants_for(sm) if admits(each.name)]
    serving = tuple(dict.fromkeys(listed + [each.name for each in usable]))
    if not serving:
        return Refusal(Obstacle.NO_KERNEL)
    if variant not in (None, *serving):
        return Refusal(Obstacle.NO_SUCH_VARIANT, variants=serving)
    if refusal := library_refusal(found):
        return refusal

    compiled = built.variants if built else ()
    wanted = [each for each in compiled if admits(each.name) and variant in (None, each.name)]
    images = sorted({image for each in wanted for image in each.images})
    refusal = Refusal(Obstacle.NO_IMAGE, images=tuple(images))
    for each in usable:
        if each in wanted and (image := each.image_for(sm)):
            cause = misfit(found.needs, found.driver, ptx=True) if image.ptx else None
            if cause is None:
                return Kernel(each, image)
            refusal = Refusal(Obstacle.DRIVER, cause)
    return refusal


def library_refusal(found: Installation) -> Refusal | None:
    """Why the library cannot be used at all. All but a load error are known before dlopen."""
    if cause := misfit(found.needs, found.torch):
        return Refusal(Obstacle.TORCH, cause)
    if found.load_error is not None:
        return Refusal(Obstacle.LOAD_ERROR)
    return Refusal(Obstacle.NO_LIBRARY) if found.manifest is None else None
