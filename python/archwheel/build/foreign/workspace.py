"""The folder in which one project is built. Its path is stable, because sccache's keys hold it."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from archwheel.build.foreign.source import Source, copy_source
from archwheel.build.process import locked
from archwheel.cache import cache_folder
from archwheel.errors import InputError
from archwheel.folders import make_folder

_UNQUOTED = re.compile(r"[^\w./+@-]")


@dataclass(frozen=True)
class Workspace:
    source: Source
    folder: Path
    project: Path  # the root of the copy

    @property
    def scratch(self) -> Path:
        """Emptied for each build: make and setuptools would keep objects built for other GPUs."""
        return self.folder / "scratch"

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    @property
    def journal(self) -> Path:
        return self.scratch / "journal"

    def require_plain_paths(self) -> None:
        for path, fix in (
            (cache_folder(), "set ARCHWHEEL_CACHE"),
            (self.folder, "change --build-dir"),
        ):
            if special := _UNQUOTED.search(str(path)):
                raise InputError(f"build scripts do not quote the {special[0]!r} in {path}; {fix}")

    def as_the_user_knows_it(self, text: str) -> str:
        """With paths in the copy turned into paths in the source."""
        return text.replace(
            f"{self.project}/", f"{self.source.folder}/" if self.source.folder else ""
        )


@contextmanager
def open_copy(source: Source, build_folder: Path | None, out: Path) -> Iterator[Workspace]:
    """After a failure the copy stays, to be looked at."""
    base = (build_folder or cache_folder() / "builds").resolve()
    make_folder(base, "--build-dir" if build_folder else "ARCHWHEEL_CACHE")
    folder = base / f"{source.name}-{sys.implementation.cache_tag}"
    scratch = folder / "scratch"
    if source.path and source.path.is_relative_to(scratch):
        raise InputError(f"{source.path} is a build's own copy; move it out of {scratch}")
    with locked(folder):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        project = copy_source(source, scratch / "source", without=[base, folder, out.resolve()])
        yield Workspace(source, folder, project)
        shutil.rmtree(scratch, ignore_errors=True)
