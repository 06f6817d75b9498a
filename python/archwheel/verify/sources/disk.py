"""Libraries, folders and installed distributions on this machine."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from archwheel.verify.sources.contents import (
    Input,
    add_manifest,
    distinct,
    is_device_image,
    sort_members,
    worth_opening,
)
from archwheel.verify.sources.environment import (
    Environment,
    environments_among,
    is_cached_copy,
    this_environment,
    this_library_path,
)
from archwheel.verify.sources.installed import Installed
from archwheel.verify.sources.member import Member
from archwheel.verify.sources.tree import DiskTree


def library_input(path: Path, head: bytes) -> Input:
    location = path.parent.resolve() / path.name
    member = Member(path.name, path, str(location))
    found = Input(str(path), environments=_environments([member.location]))
    if is_device_image(head):
        found.loose_images.append(member)
        return found
    found.libraries.append(member)
    beside = location.with_name("manifest.json")
    is_table_library = location.parts[-2:] == ("_native", f"lib{location.parent.parent.name}.so")
    if is_table_library and beside.is_file():
        add_manifest(found, Member(beside.name, beside, str(beside)))
    return found


def files_under(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    return [Path(at, name) for at, _, names in os.walk(folder, onerror=refuse) for name in names]


def folder_input(folder: Path, files: Sequence[Path]) -> Input:
    members = _members(folder, files)
    if not is_cached_copy(f"{folder.resolve()}/", tree := DiskTree()):
        members = [member for member in members if not is_cached_copy(member.location, tree)]
    environments = _environments([member.location for member in members])
    return sort_members(Input(str(folder), environments=environments), members)


def installed_input(named: Sequence[Installed], needed: Sequence[Installed] = ()) -> Input:
    environment = this_environment()
    members = []
    for installed in [*named, *needed]:
        own = _members(installed.root, installed.files)
        members += own
        # An editable installation's record lists none of its files.
        locations = {member.location for member in own}
        key = canonicalize_name(installed.name)
        environment.distributions = [
            replace(each, locations=each.locations | locations) if each.key == key else each
            for each in environment.distributions
        ]
    name = ", ".join(f"{each.name} {each.version}" for each in named) + " (installed)"
    first = environment.distribution(canonicalize_name(named[0].name))
    found = Input(name, environments=[environment], default_owner=first)
    return sort_members(found, distinct(members))


def _environments(locations: Sequence[str]) -> list[Environment]:
    tree = DiskTree()
    return [*environments_among(tree, locations, this_library_path()), Environment(tree)]


def _members(root: Path, files: Iterable[Path]) -> list[Member]:
    wanted = [file for file in files if worth_opening(file.name) and file.is_file()]
    real_root = root.resolve()
    paths = (
        (os.path.relpath(file, root), file)
        for file in sorted(wanted, key=lambda file: (file.is_symlink(), file))
    )
    return distinct(Member(path, file, os.path.normpath(real_root / path)) for path, file in paths)
