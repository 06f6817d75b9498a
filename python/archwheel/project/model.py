"""The one value that says which project is being built. Standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from archwheel.project.ops import Op

# The folder in a project's package that the build fills with the loader.
LOADER_PACKAGE = "_archwheel"


class HeaderPackage(NamedTuple):
    requirement: str
    include_dirs: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    """A folder with a [tool.archwheel] table. schema.json explains the fields that are its keys."""

    root: Path
    name: str
    version: str
    dependencies: tuple[str, ...]
    package: str
    package_dir: Path
    namespace: str
    ops: Mapping[str, Op]
    source_dir: Path
    sources: tuple[str, ...] = ()
    abi: str = "classic"
    include_dirs: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()
    cxx_standard: int = 20
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    headers: tuple[HeaderPackage, ...] = ()
    stacks: tuple[str, ...] = ()
    release_targets: tuple[str, ...] = ("fat",)
    max_slice_mb: float | None = None
    max_fat_mb: float | None = None
    index: str | None = None
    loader: bool = True
    cmake: str | None = None
    triton_check: str | None = None

    @property
    def all_sources(self) -> list[str]:
        listed = (source for op in self.ops.values() for source in op.all_sources)
        return list(dict.fromkeys([*self.sources, *listed]))

    @property
    def site(self) -> Path:
        """The folder from which the package is imported."""
        return self.package_dir.parents[self.package.count(".")]

    @property
    def include_path(self) -> list[Path]:
        return [self.source_dir, *(self.root / folder for folder in self.include_dirs)]

    def module_file(self, module: str) -> Path | None:
        """The source of one of the package's modules, if it has that module."""
        if module != self.package and not module.startswith(f"{self.package}."):
            return None
        path = self.package_dir.joinpath(*module.removeprefix(self.package).split("."))
        return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)
