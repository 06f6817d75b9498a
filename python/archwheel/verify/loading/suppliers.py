"""Which of NVIDIA's packages should have brought a library, going by what was required."""

import re
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment

_PACKAGE = re.compile(r"nvidia-(?:cuda-)?([a-z]+)(?:-cu\d+)?")


def suppliers(
    libraries: Iterable[str], owner: Distribution, environment: Environment
) -> list[Requirement]:
    """One for each package, or none at all unless every library has one."""
    required = list(owner.requirements)
    # torch names most of them as extras of this one.
    if owner.requirement("cuda-toolkit") and (toolkit := environment.distribution("cuda-toolkit")):
        required += toolkit.requirements
    found = [_supplier(library, required) for library in libraries]
    return [] if None in found else list({each.name: each for each in found if each}.values())


def _supplier(library: str, required: Iterable[Requirement]) -> Requirement | None:
    stem = library.lower().removeprefix("lib").replace("cudart", "runtime")
    by_word: dict[str, dict[str, Requirement]] = {}
    for each in required:
        package = _PACKAGE.fullmatch(canonicalize_name(each.name))
        if package and stem.startswith(package[1]):
            by_word.setdefault(package[1], {}).setdefault(package[0], each)
    # cuSPARSELt has a package of its own, and cuBLASLt has none.
    named = by_word[max(by_word, key=len)] if by_word else {}
    return next(iter(named.values())) if len(named) == 1 else None
