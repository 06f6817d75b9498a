"""Conda packages, in both of their formats."""

import json
import zipfile
from pathlib import Path

from archwheel.binary.buffer import FormatError
from archwheel.binary.wheel import wheel_entries
from archwheel.verify.sources.archive import Unpacker, as_format_errors
from archwheel.verify.sources.contents import Input, distinct, sort_members
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment, sites_among


def components(path: Path) -> list[str]:
    """The two archives inside a .conda file. A wheel has none."""
    names = [entry.name for entry in wheel_entries(path)]
    found = [
        name for name in names if name.startswith(("info-", "pkg-")) and name.endswith(".tar.zst")
    ]
    return found if set(names) - set(found) <= {"metadata.json"} else []


def conda_input(path: Path, inner: list[str], scratch: Path) -> Input:
    """With no `inner` archives, it is a .tar.bz2 file."""
    unpacker = Unpacker(scratch)
    if inner:
        with as_format_errors(), zipfile.ZipFile(path) as outer:
            for name in inner:
                with outer.open(name) as file:
                    unpacker.add(file)
    else:
        with path.open("rb") as file:
            unpacker.add(file)
    members = distinct(unpacker.tree.files())
    locations = frozenset(member.location for member in unpacker.tree.files())
    sites = tuple(sites_among(locations))
    try:
        index = json.loads(unpacker.tree.text("/info/index.json"))
        needs = (each.split()[0] for each in index.get("depends", ()))
        package = Distribution(
            str(index["name"]),
            str(index["version"]),
            requires=tuple("torch" if each.startswith("pytorch") else each for each in needs),
            site=sites[0] if sites else "",
            locations=locations,
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError("it has no sound info/index.json, so it is no conda package") from error
    environment = Environment(unpacker.tree, sites)
    environment.distributions = [package]
    return sort_members(
        Input(str(path), environments=[environment], default_owner=package), members
    )
