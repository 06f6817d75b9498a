"""Which of a distribution's libraries it cannot do without."""

import posixpath
import re
from collections.abc import Sequence

from archwheel.arch.sm import Sm
from archwheel.verify.alternatives import build_key
from archwheel.verify.doubts import run_time_compilers
from archwheel.verify.keep import is_nvidias
from archwheel.verify.library import LEAST_MAIN_SHARE, Library
from archwheel.verify.loading.essential import is_main_extension
from archwheel.verify.names import inside_site
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.tree import Tree

# The first with instructions that later GPUs lack, and so with kernels written for it alone.
_HOPPER = Sm(9, 0)
_LARGEST_ADD_ON = 1 / 5
_TRITON_KERNEL = re.compile(r"^\s*@triton\.jit\b", re.MULTILINE)


def main_code(libraries: Sequence[Library]) -> list[Library]:
    """A project builds its main code for its whole arch list, and an optional part for new GPUs."""
    with_code = [each for each in libraries if each.image_bytes]
    own = [each for each in with_code if not is_nvidias(None, each.path)] or with_code
    most = max((len(each.kernels) for each in own), default=0)
    large = [each for each in own if len(each.kernels) > most * LEAST_MAIN_SHARE]
    large = [each for each in large if not any(_is_add_on(each, other) for other in large)]
    sms = {each.path: {image.sm for image in each.image_bytes} for each in large}
    main = {
        build_key(path)
        for path, built_for in sms.items()
        if len(built_for) == max(map(len, sms.values()))
        or min(built_for) == min(map(min, sms.values()))
    }
    return [each for each in large if build_key(each.path) in main]


def _is_add_on(library: Library, base: Library) -> bool:
    """It may reach older GPUs than its base does, as the MAGMA in torch's linalg library does."""
    needed = library.linkage.needed if library.linkage else ()
    return (
        posixpath.basename(base.path) in needed
        and len(library.kernels) < len(base.kernels) * _LARGEST_ADD_ON
        and min(base.image_bytes).sm < _HOPPER
    )


def compiles_only_extras(owner: Distribution, libraries: Sequence[Library], tree: Tree) -> bool:
    """Whether it ships kernels only for the newest GPUs, and makes the others when it runs."""
    compiled = [each for each in libraries if each.image_bytes]
    images = {image for each in compiled for image in each.image_bytes}
    if any(image.sm < _HOPPER for image in images) or not any(image.suffix for image in images):
        return False
    if any(is_main_extension(inside_site(each.path)) for each in compiled):
        return False
    sources = (tree.text(each) for each in sorted(owner.locations) if each.endswith(".py"))
    return bool(run_time_compilers(owner, libraries)) or any(map(_TRITON_KERNEL.search, sources))
