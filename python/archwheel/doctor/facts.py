"""What torch, Triton and our wheel say about themselves. No judgement."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec

from archwheel.arch.gpus import LocalGpus
from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.doctor.isolation import Isolated
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, installed_manifest, installed_path
from archwheel.index.machine import installed_torch
from archwheel.runtime.fit import numbers
from archwheel.runtime.support import Rejection
from archwheel.runtime.triton_probe import (
    TRITON_MIN_SM,
    Assembler,
    broken_triton,
    find_assembler,
    probe_triton,
)


@dataclass(frozen=True)
class Torch:
    version: str
    # None for a build without CUDA.
    cuda: str | None
    # Of its own kernels. Empty if it does not say.
    images: tuple[Image, ...] = ()

    def image_for(self, sm: Sm) -> Image | None:
        return choose_image(self.images, sm, numbers(self.cuda or ""))


@dataclass(frozen=True)
class TritonVerdict:
    assembler: Assembler | None
    rejection: Rejection | None


@dataclass(frozen=True)
class Facts:
    sms: tuple[Sm, ...]
    # Whether `sms` came from --arch instead of from `local`.
    named: bool
    local: LocalGpus
    # None if only the tools are installed, or with `load_error` if it cannot be read.
    manifest: Manifest | None = None
    # None if it is absent, or with `torch_error` if it cannot be imported.
    torch: Torch | None = None
    torch_error: str | None = None
    load_error: str | None = None
    # Why CUDA does not start although there is a GPU and a driver.
    cuda_error: str | None = None
    triton_installed: bool = False
    triton: Mapping[Sm, TritonVerdict] = field(default_factory=dict)


def gather(local: LocalGpus, named: Sequence[Sm] = ()) -> Facts:
    facts = Facts(tuple(named) or local.sms, bool(named), local)
    try:
        facts = replace(facts, manifest=installed_manifest())
    except (InputError, OSError) as error:
        facts = replace(facts, load_error=str(error))
    triton_sms = [sm for sm in facts.sms if sm >= TRITON_MIN_SM]
    triton_probe = Isolated(lambda: _triton_steps(triton_sms))
    if _is_installed("torch"):
        facts = _with_torch(facts)
    verdicts, failure = triton_probe.outcome()
    if failure:
        verdicts += [TritonVerdict(None, broken_triton(failure))] * len(triton_sms)
    triton = dict(zip(triton_sms, verdicts, strict=False))
    return replace(facts, triton_installed=_is_installed("triton"), triton=triton)


def gather_without_importing(local: LocalGpus, named: Sequence[Sm] = ()) -> Facts:
    found = installed_torch()
    torch = Torch(str(found.version), found.cuda) if found else None
    return Facts(tuple(named) or local.sms, bool(named), local, torch=torch)


def _is_installed(package: str) -> bool:
    spec = find_spec(package)
    return spec is not None and spec.origin is not None  # A leftover folder has no origin.


def _with_torch(facts: Facts) -> Facts:
    steps, failure = Isolated(lambda: _torch_steps(facts)).outcome()
    match steps:
        case []:
            return replace(facts, torch_error=failure)
        case [imported]:
            return replace(imported, load_error=failure)
        case _:
            return replace(steps[-1], cuda_error=failure)


def _torch_steps(facts: Facts) -> Iterator[Facts]:
    """Imports torch, loads our library, then starts CUDA."""
    torch = import_module("torch")
    images = []
    # torch.cuda.get_arch_list() is empty wherever there is no GPU.
    for name in (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split():
        with suppress(ValueError):  # ROCm's gfx942, say
            images.append(Image.from_name(name))
    facts = replace(facts, torch=Torch(str(torch.__version__), torch.version.cuda, tuple(images)))
    yield facts

    setup = import_module("archwheel.runtime.loader").load(installed_path("archwheel"))
    yield replace(facts, load_error=setup.load_error)
    if facts.local.gpus and not facts.named and torch.version.cuda and setup.driver_cuda:
        torch.cuda.init()


def _triton_steps(sms: Sequence[Sm]) -> Iterator[TritonVerdict]:
    for sm in sms:
        assembler = None
        with suppress(Exception):  # probe_triton has the reason.
            assembler = find_assembler(sm)
        yield TritonVerdict(assembler, probe_triton(sm))
