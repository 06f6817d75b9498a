"""A source tree: a checkout or an unpacked sdist."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from archwheel.errors import InputError
from archwheel.project.table import Op, kernel_table

_TABLE = "python/archwheel/kernels.toml"


@dataclass(frozen=True)
class SourceTree:
    root: Path

    @property
    def csrc(self) -> Path:
        return self.root / "csrc"

    @property
    def package(self) -> Path:
        return self.root / "python/archwheel"

    @property
    def version(self) -> str:
        path = self.package / "__init__.py"
        match = re.search(r'^__version__ = "(.+)"', path.read_text("utf-8"), re.MULTILINE)
        if match is None:
            raise InputError(f'{path} has no line such as __version__ = "0.1.0"')
        return match[1]

    @property
    def ops(self) -> Mapping[str, Op]:
        return kernel_table(self.root / _TABLE)

    @property
    def common_sources(self) -> list[str]:
        return sorted(f"common/{path.name}" for path in self.csrc.glob("common/*.cpp"))

    def require_sources(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if absent := [name for name in op.all_sources if not (self.csrc / name).is_file()]:
                raise InputError(
                    f"{_TABLE} lists {', '.join(absent)} for {op.name}, but {self.csrc} has no "
                    "such file; add it or correct the table"
                )


def find_source(path: str | Path | None) -> SourceTree | None:
    """The named tree; with no name, the one around the current folder or around this package."""
    if path is not None:
        root = Path(path).expanduser().resolve()
        if not is_source(root):
            raise InputError(f"{path} is not a checkout or an unpacked sdist of archwheel")
        return SourceTree(root)
    candidates = [Path.cwd(), *Path.cwd().parents, Path(__file__).resolve().parents[3]]
    return next((SourceTree(root) for root in candidates if is_source(root)), None)


def is_source(root: Path) -> bool:
    # os.path takes any text for a path; pathlib fails on one that is too long.
    return all(map(os.path.isfile, (root / _TABLE, root / "CMakeLists.txt")))
