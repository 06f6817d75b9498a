"""The builds of torch on an installer's default index, and the GPUs that they serve."""

from typing import NamedTuple

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.runtime.fit import Needs, numbers


class TorchBuild(NamedTuple):
    release: str
    cuda: str
    cpu: str
    python: str
    images: str

    @property
    def needs(self) -> Needs:
        return Needs(cuda=self.cuda, cpu=self.cpu, python=self.python)

    def serves(self, sm: Sm) -> bool:
        images = map(Image.from_name, self.images.split())
        return choose_image(images, sm, numbers(self.cuda)) is not None


# Best first: the published stacks' releases, then the last one with kernels for Maxwell and Pascal.
TORCH_BUILDS = (
    TorchBuild("2.11.0", "13.0", "x86_64", "<3.15", "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    TorchBuild("2.11.0", "13.0", "aarch64", "<3.15", "sm_80 sm_90 sm_100 sm_110 sm_120"),
    TorchBuild("2.10.0", "12.8", "x86_64", "<3.15", "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    TorchBuild("2.7.1", "12.6", "x86_64", "<3.14", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"),
)
