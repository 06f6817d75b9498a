"""Wheels, laid out as an installer would lay them out, without being unpacked."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from archwheel.binary.wheel import wheel_entries
from archwheel.errors import InputError
from archwheel.verify.names import printable
from archwheel.verify.sources.contents import Input, sort_members
from archwheel.verify.sources.distribution import Distribution, read_distribution
from archwheel.verify.sources.environment import Environment
from archwheel.verify.sources.member import Member, reading
from archwheel.verify.sources.tree import MemoryTree

_SITE = "/lib/python3/site-packages"
_DATA_FOLDER = re.compile(r"[^/]+\.data/(?:(purelib|platlib)|data)/")
# What browsers, wget and file managers add to the name of a second copy.
_COPY_MARK = re.compile(
    r"(?: ?\((?:\d+|(?:\w+ )?copy)\)|(?: -)? copy(?: \d+)?)*\.whl(?:\.\d+|\.zip)?$", re.I
)


def wheel_input(path: Path) -> Input:
    found = wheels_input(str(path), [path])
    (found.default_owner,) = found.environments[0].distributions
    found.wheel_name = found.default_owner.wheel_name
    return found


def wheels_input(name: str, paths: Sequence[Path], python: str | None = None) -> Input:
    """Wheels that are installed together."""
    tree = MemoryTree()
    environment = Environment(tree, (_SITE,), python=python)
    members: dict[str, Member] = {}
    distributions = []
    for path in paths:
        with reading(str(path)):
            own = [Member(each.name, each, _location(each.name)) for each in wheel_entries(path)]
            for member in own:
                tree.put(member.location, member.source)
        members |= {member.path: member for member in own}
        distributions.append(_distribution(tree, path, own))
    environment.distributions = distributions
    found = sort_members(Input(name, environments=[environment]), members.values())
    if not found.libraries and not any(".dist-info/" in path for path in members):
        cause = "it is a zip file but not a wheel; unpack it first"
        raise InputError(printable(f"cannot read {name}: {cause}"))
    return found


def _location(name: str) -> str:
    if data := _DATA_FOLDER.match(name):
        return posixpath.normpath(f"{_SITE if data[1] else ''}/{name[data.end() :].lstrip('/')}")
    return posixpath.normpath(f"{_SITE}/{name}")


def _distribution(tree: MemoryTree, path: Path, members: Sequence[Member]) -> Distribution:
    wheel_name = _COPY_MARK.sub(".whl", path.name).replace("%2B", "+")
    tags: frozenset[Tag]
    try:
        name, version, _, tags = parse_wheel_filename(wheel_name)
        folder = f"{name.replace('-', '_')}-{version}.dist-info"
    except ValueError:
        folder, tags = f"{path.stem.replace('-', '_')}.dist-info", frozenset()
    tops = (member.path.partition("/")[0] for member in members)
    folder = next((top for top in tops if top.endswith(".dist-info")), folder)
    found = read_distribution(tree, f"{_SITE}/{folder}", (each.location for each in members))
    return replace(found, wheel_name=wheel_name, tags=tuple(sorted(map(str, tags))) or found.tags)
