"""Cuts anybody's finished wheel down to the code that some GPUs load, and repacks wheels."""

from archwheel.slicing.describe import describe_wheel
from archwheel.slicing.repack import rewrite_wheel
from archwheel.slicing.wheels import Slice, slice_wheel

__all__ = ["Slice", "describe_wheel", "rewrite_wheel", "slice_wheel"]
