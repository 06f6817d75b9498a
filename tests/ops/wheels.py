"""Manifests of wheels that were never built, for the tests of the choice alone."""

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.build.plan import make_plan
from archwheel.build.request import Request
from archwheel.formats.manifest import BuiltOp, BuiltStack, BuiltVariant, Manifest
from archwheel.project.table import kernel_table
from archwheel.runtime.choice import Setup

STACK = BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11")


def setup_with(images, newer_images="", ops=("fused_a_gemm", "sink_attention"), **facts):
    """Each op has variant sm80 in `images`, and before it sm90 in `newer_images`."""
    variants = tuple(
        BuiltVariant(name, lowest, None, tuple(map(Image.from_name, names.split())), {}, "hash")
        for name, lowest, names in [("sm90", Sm(9, 0), newer_images), ("sm80", Sm(8, 0), images)]
        if names
    )
    targets = tuple(sorted({image.sm for each in variants for image in each.images}))
    manifest = Manifest("0.1.0", "linux", STACK, targets, dict.fromkeys(ops, BuiltOp(variants)))
    healthy = {"torch_version": "2.11.0+cu130", "torch_cuda": "13.0", "driver_cuda": (13, 0)}
    return Setup(**{"manifest": manifest, "triton_rejection": lambda sm: None} | healthy | facts)


def planned_setup(arch):
    """With the variants and images that a build for `arch` would have."""
    wheel = make_plan(Request([arch], allow_fallback=True), kernel_table()).whole
    ops = {
        planned.op.name: BuiltOp(
            tuple(
                BuiltVariant(each.name, each.min_sm, each.max_sm, images, {})
                for each, images in planned.images.items()
            )
        )
        for planned in wheel.ops
    }
    return setup_with("", manifest=Manifest("0.1.0", "linux", STACK, wheel.arch.targets, ops))
