"""How one arch list is divided among wheels."""

from itertools import groupby

from archwheel.arch.parse import ArchList, Toolkit, arch_list_of


def slice_lists(arch: ArchList, cuda: Toolkit | None = None) -> tuple[list[ArchList], list[str]]:
    """One list per SM that was typed, and notes. PTX goes with the cubin of its own SM."""
    cubin_sms = {image.sm for image in arch.cubins}
    kept = arch.cubins if arch.fat else [image for image in arch.images if image.sm in cubin_sms]
    groups = groupby(sorted(kept), key=lambda image: image.sm)
    notes = [f"no slice carries {image}" for image in arch.images if image not in kept]
    return [arch_list_of(images, cuda) for _, images in groups], notes
