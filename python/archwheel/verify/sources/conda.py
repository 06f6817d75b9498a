"""Conda packages, in both of their formats."""

import zipfile
from dataclasses import replace
from pathlib import Path

from archwheel.binary.wheel import wheel_entries
from archwheel.verify.sources.archive import Unpacker, as_format_errors
from archwheel.verify.sources.contents import Input, distinct, sort_members
from archwheel.verify.sources.distribution import read_conda_package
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
    index = read_conda_package(unpacker.tree.text("/info/index.json"), sites[0] if sites else "")
    package = replace(index, locations=locations)
    environment = Environment(unpacker.tree, sites)
    environment.distributions = [package]
    return sort_members(
        Input(str(path), environments=[environment], default_owner=package), members
    )
