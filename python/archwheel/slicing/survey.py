"""What one library needs from a machine, and how much of it runs on some GPUs."""

import mmap
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from archwheel.arch.image import Image
from archwheel.arch.parse import ArchList
from archwheel.arch.sm import Sm
from archwheel.binary.buffer import passed
from archwheel.binary.elf import EM_AARCH64, Elf
from archwheel.binary.fatbin import Fatbin
from archwheel.binary.host import host_needs, unbound_imports
from archwheel.verify.drivers import driver_for_cuda, lowest_driver
from archwheel.verify.keep import wanted_images
from archwheel.verify.kernels import FatbinFindings, Question, judge_fatbin

_TORCH_LIBRARY = re.compile(r"lib(torch|c10)\w*\.so")
_TORCH_CXX_SYMBOL = re.compile(r"_Z[A-Z]*(3c10|2at|5torch|6caffe2)")
_MAJOR_IN_SONAME = re.compile(r"\.so\.([0-9]{1,3})")


@dataclass
class Survey:
    links_torch: bool
    classic_abi: bool
    # Of the CUDA runtime that it links to, if that is a library of its own.
    cuda_major: int | None
    on_arm: bool
    toolkit: tuple[int, int] | None = None
    min_driver: int = 0
    images: set[Image] = field(default_factory=set)
    kernel_count: int = 0
    # For each target, how many of those kernels it has an image for.
    served: Counter[Sm] = field(default_factory=Counter)
    # Of the images that were asked for, those that cannot stand for all of its code.
    incomplete: set[Image] = field(default_factory=set)

    @classmethod
    def of_host(cls, elf: Elf) -> "Survey":
        major = _MAJOR_IN_SONAME.search(host_needs(elf).cudart or "")
        cuda_major = int(major[1]) if major else None
        classic_abi = any(map(_TORCH_CXX_SYMBOL.match, unbound_imports(elf)))
        return cls(
            links_torch=classic_abi or any(map(_TORCH_LIBRARY.match, elf.needed)),
            classic_abi=classic_abi,
            cuda_major=cuda_major,
            on_arm=elf.machine == EM_AARCH64,
            min_driver=driver_for_cuda(cuda_major or 0),
        )

    def question(self, arch: ArchList) -> Question:
        return Question(arch.targets, on_arm=self.on_arm)

    def judge(self, data: mmap.mmap, fatbin: Fatbin, arch: ArchList) -> FatbinFindings:
        """Judges one of the library's fatbins, and adds it to the survey."""
        passed(data, fatbin.offset)
        findings = judge_fatbin(data, fatbin, self.question(arch))
        self.images.update(entry.image for entry in fatbin.entries)
        self.toolkit = max(filter(None, [self.toolkit, findings.toolkit]), default=None)
        self.kernel_count += len(findings.kernels)
        served = [
            sm for sm, has_image in zip(arch.targets, findings.served, strict=True) if has_image
        ]
        if findings.kernels and served:
            self.served.update(dict.fromkeys(served, len(findings.kernels)))
            self._add_needs(fatbin, findings, served, arch)
        return findings

    def _add_needs(
        self, fatbin: Fatbin, findings: FatbinFindings, served: Sequence[Sm], arch: ArchList
    ) -> None:
        entries = {entry.image: entry for entry in fatbin.entries if not entry.opaque}
        for image in wanted_images(entries, served):
            self.min_driver = max(self.min_driver, lowest_driver(entries[image], findings.toolkit))
        for asked in arch.ptx:
            if not any(
                image.ptx and image.suffix in ("", asked.suffix) and image.runs_on(asked.sm)
                for image in entries
            ):
                self.incomplete.add(asked)
