"""What a slice of a table project's wheel keeps. Its manifest says which images a GPU may run."""

from collections.abc import Collection
from dataclasses import replace

from archwheel.arch.image import Image
from archwheel.arch.parse import ArchList
from archwheel.formats.manifest import BuiltOp, BuiltVariant, Manifest
from archwheel.verify.keep import wanted_images


def cut_manifest(manifest: Manifest, arch: ArchList) -> Manifest:
    """Each variant keeps the images that some variant needs on `arch`."""
    variants = [variant for op in manifest.ops.values() for variant in op.variants]
    images = {image for variant in variants for image in _needed(variant, arch)}
    return replace(
        manifest,
        targets=arch.targets,
        ops={name: _cut_op(op, arch, images) for name, op in manifest.ops.items()},
        images=tuple(image for image in manifest.images if image in images),
        triton_gaps={sm: why for sm, why in manifest.triton_gaps.items() if sm in arch.targets},
    )


def images_of(manifest: Manifest) -> set[Image]:
    return {image for op in manifest.ops.values() for each in op.variants for image in each.images}


def kernels_of(manifest: Manifest) -> set[str]:
    return {name for op in manifest.ops.values() for each in op.variants for name in each.kernels}


def _needed(variant: BuiltVariant, arch: ArchList) -> set[Image]:
    return wanted_images(variant.images, filter(variant.image_for, arch.targets), arch.ptx)


def _cut_op(op: BuiltOp, arch: ArchList, images: Collection[Image]) -> BuiltOp:
    variants = [
        replace(
            variant,
            images=tuple(image for image in variant.images if image in images),
            image_hashes={key: each for key, each in variant.image_hashes.items() if key in images},
        )
        for variant in op.variants
    ]
    return BuiltOp(
        variants=tuple(variant for variant in variants if variant.images),
        fallback=tuple(sm for sm in op.fallback if sm in arch.targets),
        absent=tuple(sm for sm in op.absent if sm in arch.targets),
        cut=(*op.cut, *(variant for variant in variants if not variant.images)),
    )
