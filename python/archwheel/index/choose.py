"""Which published wheel a machine gets. One function accepts a wheel or says why not."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.formats.manifest import Manifest
from archwheel.index.catalog import Entry
from archwheel.index.machine import InstalledTorch, Machine
from archwheel.runtime.fit import Host, Misfit, Needs, explain, misfit, numbers


class Obstacle(IntEnum):
    """In the order of the checks, so a higher one means that a wheel came closer to fitting."""

    GPU = 1
    CPU = 2
    YANKED = 3
    SYSTEM = 4
    DRIVER = 5
    TORCH = 6


class Refusal(NamedTuple):
    obstacle: Obstacle
    reason: str


_OBSTACLES = {
    Misfit.CPU: Obstacle.CPU,
    **dict.fromkeys([Misfit.LIBC, Misfit.PYTHON, Misfit.PYTHON_TAG], Obstacle.SYSTEM),
    **dict.fromkeys([Misfit.DRIVER, Misfit.PTX], Obstacle.DRIVER),
    **dict.fromkeys([Misfit.CPU_TORCH, Misfit.TORCH_RELEASE, Misfit.TORCH_CUDA], Obstacle.TORCH),
}


def choose_wheel(entries: Iterable[Entry], machine: Machine, *, pure: bool = False) -> Entry | None:
    """From one project's files. `pure` admits wheels with no GPU code."""
    wheels = [each for each in entries if each.manifest or (pure and each.is_wheel)]
    return best_wheel([each for each in wheels if why_not(each, machine) is None], machine.sms)


def best_wheel(entries: Iterable[Entry], sms: Sequence[Sm]) -> Entry | None:
    """Of wheels that serve `sms`: the newest, the most ops, native before PTX, the newest CUDA and
    torch, the smallest.

    Slices for neighbouring GPUs differ by a few bytes either way, so among wheels with equally
    many targets the one compiled for the nearest SM comes before the size.
    """

    def merit(entry: Entry) -> tuple[object, ...]:
        manifest = entry.manifest
        if manifest is None:
            return (entry.release, entry.filename)
        images = [(sm, image) for sm in sms for image in _running(manifest, sm)]
        return (
            entry.release,
            len(images),
            -sum(image.ptx for _, image in images),
            numbers(manifest.stack.cuda),
            numbers(manifest.stack.min_torch),
            -len(manifest.targets),
            -sum(sm.number - image.sm.number for sm, image in images),
            -entry.size,
            entry.path,
        )

    return max(entries, key=merit, default=None)


def images_on(manifest: Manifest, sm: Sm) -> dict[str, Image | None]:
    """For each op of a kernel table, the image that dispatch would run on `sm`."""
    return {
        name: variants[0].image_for(sm) if (variants := op.variants_for(sm)) else None
        for name, op in manifest.ops.items()
    }


def gets_ptx(entry: Entry, sm: Sm) -> bool:
    return entry.manifest is not None and any(each.ptx for each in _running(entry.manifest, sm))


def covers(manifest: Manifest, sm: Sm) -> bool:
    """Whether it has code for `sm`, by its own word."""
    if not manifest.ops:
        return sm in manifest.targets or choose_image(manifest.images, sm) is not None
    images = images_on(manifest, sm)
    # An op that the table leaves out on a target is not missed on the GPUs that it stands in for.
    target = max((each for each in manifest.targets if each <= sm), default=None)
    return (sm in manifest.targets or any(images.values())) and all(
        images[name] or target in (*op.absent, *op.fallback) for name, op in manifest.ops.items()
    )


def serves(entry: Entry, sm: Sm) -> bool:
    """The verifier's word where it was asked, else the manifest's."""
    if sm in entry.verdicts:
        return entry.verdicts[sm] is not None
    return entry.manifest is None or covers(entry.manifest, sm)


def why_not(entry: Entry, machine: Machine) -> Refusal | None:
    if missed := [str(sm) for sm in machine.sms if not serves(entry, sm)]:
        return Refusal(Obstacle.GPU, f"has no code for SM {', '.join(missed)}")
    host = machine.host
    cause = misfit(entry.needs, host, ptx=any(gets_ptx(entry, sm) for sm in machine.sms))
    if entry.yanked is not None and cause != Misfit.CPU:
        return Refusal(Obstacle.YANKED, f"was yanked ({entry.yanked or 'no reason given'})")
    return Refusal(_OBSTACLES[cause], explain(cause, entry.needs, host)) if cause else None


def manifest_needs(manifest: Manifest) -> Needs:
    return Needs(cuda=manifest.stack.cuda or None, torch=manifest.stack.torch_specifier)


def torch_gap(manifest: Manifest, torch: InstalledTorch) -> str | None:
    needs = manifest_needs(manifest)
    host = Host(torch=str(torch.version), torch_cuda=torch.cuda)
    cause = misfit(needs, host)
    return cause and explain(cause, needs, host)


def _running(manifest: Manifest, sm: Sm) -> list[Image]:
    if manifest.ops:
        return [image for image in images_on(manifest, sm).values() if image]
    image = choose_image([*map(Image, manifest.targets), *manifest.images], sm)
    return [image] if image else []
