"""Which folder of an index a wheel is offered in.

An installer takes the highest version on a page and knows nothing of GPUs. So wheels share a root
only if they are for the same CUDA, torch and GPUs: cu130/sm86, or cu130/torch211/sm86.
"""

import re

from archwheel.arch.parse import fat_sms
from archwheel.formats.local_version import FAT, LocalVersion, slice_name, torch_label
from archwheel.formats.manifest import BuiltStack, Manifest
from archwheel.runtime.fit import numbers

# For files with no GPU code.
TOOLS_ROOT = "tools"
VARIANTS_FOLDER = "variants"
# For a wheel with libraries for several CUDA lines.
_ANY_CUDA = "anycuda"
# For a wheel that loads under one release of torch only, and does not say which.
UNKNOWN_TORCH = "torch-unknown"

TOP_FOLDER = re.compile(rf"{TOOLS_ROOT}|{_ANY_CUDA}|cu[0-9]+")
ROOT = re.compile(rf"(?:{TOP_FOLDER.pattern})(?:/[a-z][a-z0-9.-]*){{0,2}}")
# A project's page lies beside the inner roots, so no project can have one of their names.
RESERVED_NAME = re.compile(rf"{VARIANTS_FOLDER}|{UNKNOWN_TORCH}|(?:sm|ptx|torch)[0-9-]+[af]?")


def root_for(version: str, manifest: Manifest) -> str:
    line = line_of(manifest.stack)
    label = LocalVersion.parse(version)
    if label and label.slice != FAT:
        return f"{line}/{label.slice}"
    cuda = numbers(manifest.stack.cuda)[:2]
    if cuda and set(manifest.targets) >= set(fat_sms(cuda)) != set():
        return line
    ptx = [image for image in manifest.images if image.ptx]
    return f"{line}/{slice_name([*manifest.targets, *ptx])}"


def line_of(stack: BuiltStack) -> str:
    """The root of the wheels that serve every GPU, and the parent of the slices' roots."""
    cuda = stack.name if TOP_FOLDER.fullmatch(stack.name) else _ANY_CUDA
    if not stack.torch_below:
        return f"{cuda}/{UNKNOWN_TORCH}" if stack.classic_abi else cuda
    first, below = ((*numbers(each), 0, 0)[:3] for each in (stack.min_torch, stack.torch_below))
    label = torch_label(stack.min_torch) + (f".{first[2]}" if first[2] else "")
    if below > (first[0], first[1] + 1, 0):
        label += f"-{torch_label(stack.torch_below)}"
    return f"{cuda}/torch{label}"
