"""Where a distribution is installed: its Python, the packages beside it, and the system."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.utils import canonicalize_name

from archwheel.verify.sources.distribution import Distribution, conda_packages_in, distributions_in
from archwheel.verify.sources.tree import DiskTree, Tree

SITE_NAMES = ("site-packages", "dist-packages")

_SITE = re.compile(r"(.*)/lib(?:64)?/python3(?:\.(\d{1,2})(t?))?/(?:site|dist)-packages")
_CONDA_RECORD = re.compile(r"(.*)/conda-meta/[^/]+")
_INSTALLERS_CACHE = re.compile(r"/\.cache/(?:uv|pip|pypoetry)/|(.*)/pkgs/")


@dataclass(eq=False)
class Environment:
    tree: Tree
    # In the order of sys.path.
    sites: tuple[str, ...] = ()
    # Whether the tree also holds the system's libraries, so that what it lacks is really absent.
    has_system: bool = False
    # As in an extension module's name: "312", or "313t".
    python: str | None = None
    interpreter: str | None = None
    library_path: tuple[str, ...] = ()
    # Of a conda environment, whose packages also install libraries outside the sites.
    prefix: str | None = None

    @cached_property
    def distributions(self) -> list[Distribution]:
        found = [each for site in self.sites for each in distributions_in(self.tree, site)]
        if self.prefix is None:
            return found
        site = self.sites[0] if self.sites else ""
        return [*map(self._with_targets, found), *conda_packages_in(self.tree, self.prefix, site)]

    def _with_targets(self, owner: Distribution) -> Distribution:
        """conda's torch has only links to its libraries."""
        targets = {self.tree.real(each) for each in owner.locations if each.endswith(".so")}
        return replace(owner, locations=owner.locations | targets)

    def distribution(self, key: str) -> Distribution | None:
        return next((each for each in self.distributions if each.key == key), None)

    def dependencies(self, owner: Distribution) -> frozenset[str]:
        """What it requires, extras included, and what those require in turn.

        torch's are left out, since what torch loads is known from its libraries.
        """
        if owner not in self._dependencies:
            found = list(dict.fromkeys(canonicalize_name(each.name) for each in owner.requirements))
            for key in found:
                if key != "torch" and (other := self.distribution(key)):
                    names = {canonicalize_name(each.name) for each in other.requirements}
                    found += filter(other.requirement, names.difference(found))
            self._dependencies[owner] = frozenset(found)
        return self._dependencies[owner]

    @cached_property
    def _dependencies(self) -> dict[Distribution, frozenset[str]]:
        return {}

    def owner(self, location: str) -> Distribution | None:
        return next((each for each in self.distributions if location in each.locations), None)

    @cached_property
    def torch_folder(self) -> str | None:
        """The `lib` folder of the torch that Python would import."""
        folders = (f"{site}/torch/lib" for site in self.sites)
        return next((each for each in folders if self.tree.file(f"{each}/libc10.so")), None)


def split_library_path(setting: str) -> tuple[str, ...]:
    return tuple(folder for folder in re.split("[:;]", setting) if folder)


def this_library_path() -> tuple[str, ...]:
    return tuple(map(posixpath.abspath, split_library_path(os.getenv("LD_LIBRARY_PATH", ""))))


def this_environment() -> Environment:
    sites = tuple(dict.fromkeys(map(os.path.realpath, sys.path)))
    python = f"3{sys.version_info.minor}{'t' * ('t' in getattr(sys, 'abiflags', ''))}"
    return Environment(DiskTree(), sites, True, python, sys.executable, this_library_path())


def environments_among(
    tree: Tree, locations: Sequence[str], library_path: tuple[str, ...]
) -> list[Environment]:
    found = [environment_of(tree, site, library_path) for site in sites_among(locations)]
    prefixes = {record[1] for record in map(_CONDA_RECORD.fullmatch, locations) if record}
    return found + [
        Environment(tree, has_system=True, library_path=library_path, prefix=prefix)
        for prefix in sorted(prefixes - {each.prefix for each in found})
    ]


def is_cached_copy(location: str, tree: Tree) -> bool:
    """Kept by pip, uv or conda, and installed nowhere."""
    cache = _INSTALLERS_CACHE.search(location)
    return cache is not None and (cache[1] is None or _is_conda_prefix(tree, cache[1]))


def _is_conda_prefix(tree: Tree, folder: str) -> bool:
    return "conda-meta" in tree.names(folder or "/")


def environment_of(tree: Tree, site: str, library_path: tuple[str, ...]) -> Environment:
    """Read from the folders around `site`. Its Python is never run."""
    layout = _SITE.fullmatch(site)
    if layout is None:
        found = Environment(tree, (site,), library_path=library_path)
        # Any other folder may be an unpacked wheel, or lie on top of an environment.
        found.has_system = site.endswith(SITE_NAMES) or found.torch_folder is not None
        return found
    prefix, minor, threading = layout.groups("")
    command = f"python3.{minor}{threading}" if minor else "python3"
    settings = _venv_settings(tree, prefix)
    if settings:
        shares = settings.get("include-system-site-packages", "").lower() == "true"
        bases = [posixpath.dirname(settings.get("home", ""))] if shares else []
    elif prefix in ("/usr", "/usr/local") or prefix.endswith("/.local"):
        bases = ["/usr/local", "/usr"]
    else:
        bases = []
    pattern = f"lib*/{command if minor else 'python3*'}/*-packages"
    sites = [site, *(each for at in (prefix, *bases) for each in tree.glob(at, pattern))]
    if "/usr" in bases:
        sites += ["/usr/lib/python3/dist-packages", *tree.glob("/usr/local", pattern)]
    commands = (f"{at}/bin/{command}" for at in (prefix, *bases))
    return Environment(
        tree,
        tuple(dict.fromkeys(map(tree.real, _with_path_files(tree, sites)))),
        has_system=True,
        python=f"3{minor}{threading}" if minor else None,
        interpreter=next(filter(tree.file, commands), None),
        library_path=library_path,
        prefix=prefix if _is_conda_prefix(tree, prefix) else None,
    )


def sites_among(locations: Iterable[str]) -> list[str]:
    """The folders that packages are installed in. One inside another is only a vendored copy."""
    marks = (
        re.match(r"(.*?/(?:site|dist)-packages)/|(.*?)/[^/]+\.dist-info/", at) for at in locations
    )
    found = sorted({mark[1] or mark[2] or "/" for mark in marks if mark})
    return [
        site
        for site in found
        if site.endswith(SITE_NAMES) or not any(site.startswith(f"{other}/") for other in found)
    ]


def _venv_settings(tree: Tree, prefix: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in tree.text(f"{prefix}/pyvenv.cfg").splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _with_path_files(tree: Tree, sites: Iterable[str]) -> Iterator[str]:
    for site in sites:
        yield site
        for file in tree.glob(site, "*.pth"):
            folders = (posixpath.join(site, line.strip()) for line in tree.text(file).splitlines())
            yield from filter(tree.names, folders)
