"""Finds the files of an installed distribution, without importing it."""

import json
import re
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from archwheel.errors import InputError
from archwheel.verify.sources.distribution import Distribution

_PROJECT_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


class Installed(NamedTuple):
    name: str
    version: str
    root: Path
    files: list[Path]
    requires: list[str]


def installed_files(name: str) -> Installed | None:
    """`name` is what pip calls it, or what Python imports."""
    if not _PROJECT_NAME.fullmatch(name) or name.endswith((".whl", ".so")):
        return None
    found = next(iter(metadata.distributions(name=name)), None)
    if found is None:
        providers = sorted(set(metadata.packages_distributions().get(name, ())))
        if len(providers) > 1:
            raise InputError(f"{name} is shared by {', '.join(providers)}; name those you mean")
        if not providers:
            return None
        found = metadata.distribution(providers[0])
    root = Path(str(found.locate_file("")))
    files = [root / file for file in found.files or ()]
    if not files or _is_editable(found):
        # Their record lists a pointer to the source folder, or nothing.
        for folder in _package_folders(found):
            root = folder.parent
            files += folder.rglob("*")
    return Installed(found.name, found.version, root, files, found.requires or [])


def with_dependencies(roots: Iterable[Installed]) -> list[Installed]:
    """The other installed distributions that they need, directly or not."""
    found = {canonicalize_name(each.name): each for each in roots}
    count = len(found)
    seen: set[tuple[str, str]] = set()
    pending = [(each, "") for each in found.values()]
    for distribution, extra in pending:
        for requirement in Distribution("", requires=tuple(distribution.requires)).requirements:
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            key = canonicalize_name(requirement.name)
            if (
                key not in found
                and any(metadata.distributions(name=key))
                and (needed := installed_files(key))
            ):
                found[key] = needed
            for each in {(key, name) for name in ("", *requirement.extras) if key in found} - seen:
                seen.add(each)
                pending.append((found[key], each[1]))
    return list(found.values())[count:]


def _is_editable(distribution: metadata.Distribution) -> bool:
    try:
        return bool(
            json.loads(distribution.read_text("direct_url.json") or "")["dir_info"]["editable"]
        )
    except (ValueError, KeyError, TypeError):
        return False


def _package_folders(distribution: metadata.Distribution) -> list[Path]:
    listed = (distribution.read_text("top_level.txt") or "").split()
    names = listed or [re.sub(r"[-.]", "_", distribution.name)]
    # Finding a top-level name runs none of its code; a dotted one would import its parent.
    specs = [find_spec(name) for name in names if name.isidentifier()]
    return [Path(at) for spec in specs if spec for at in spec.submodule_search_locations or ()]
