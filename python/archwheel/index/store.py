"""An index folder, changed so that it is valid at every instant.

A change writes its wheels, then the journal (the next catalog), then the pages, and last renames
the journal to the catalog. So no page links to a missing file, and the catalog, which `archwheel
install` reads, names no wheel that a page lacks. A run that finds a journal carries on from it,
since a page may already have shown what it lists.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from archwheel.errors import InputError
from archwheel.index.catalog import (
    CATALOG_NAME,
    FILES_FOLDER,
    Entry,
    catalog_from_json,
    catalog_to_json,
    upload_time,
)
from archwheel.index.landing import landing_page
from archwheel.index.pages import PAGE_NAME, simple_pages
from archwheel.index.roots import TOOLS_ROOT

_JOURNAL_NAME = ".catalog.next.json"
_LOCK_NAME = ".lock"
_PARTIAL_NAME = ".partial"


class Store:
    """Get one from `open_store`, which holds the lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def entries(self) -> list[Entry]:
        for path in (self._folder / _JOURNAL_NAME, self._folder / CATALOG_NAME):
            if path.exists():
                return list(map(self._dated, catalog_from_json(path.read_bytes(), str(path))))
        return []

    def put_file(self, path: str, source: Path, sha256: str, metadata: bytes | None) -> None:
        """Copies `source` to `path`, and a wheel's METADATA beside it."""
        if not (self._folder / CATALOG_NAME).exists():
            # Marks the folder as ours before it holds anything else.
            self._write(CATALOG_NAME, catalog_to_json([]).encode())
        if not (self._folder / path).is_file() or sha256_of(self._folder / path) != sha256:
            with self._replacing(path) as copy, source.open("rb") as original:
                shutil.copyfileobj(original, copy)
                copy.flush()
                if sha256_of(self._folder / _PARTIAL_NAME) != sha256:
                    raise InputError(f"{source} changed while it was being checked; add it again")
        if metadata is not None:
            self._write(f"{path}.metadata", metadata)

    def commit(self, entries: Sequence[Entry]) -> None:
        pages = [*simple_pages(entries), (PAGE_NAME, landing_page(entries))]
        self._write(_JOURNAL_NAME, catalog_to_json(entries).encode())
        self._write(".nojekyll", b"")  # GitHub Pages then serves the folder as it is.
        for path, text in pages:
            self._write(path, text.encode())
        _rename(self._folder / _JOURNAL_NAME, self._folder / CATALOG_NAME)

    def _write(self, path: str, content: bytes) -> None:
        target = self._folder / path
        if target.is_file() and target.read_bytes() == content:
            return  # Its date stays, so mirrors and caches keep their copy.
        with self._replacing(path) as file:
            file.write(content)

    @contextmanager
    def _replacing(self, path: str) -> Iterator[IO[bytes]]:
        partial, target = self._folder / _PARTIAL_NAME, self._folder / path
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            _rename(partial, target)
        finally:
            partial.unlink(missing_ok=True)

    def _dated(self, entry: Entry) -> Entry:
        """Format 1 kept no times, and a file's own is the best that is left."""
        if entry.upload_time:
            return entry
        file = self._folder / entry.path
        seconds = min(file.stat().st_mtime, time.time()) if file.exists() else time.time()
        return replace(entry, upload_time=upload_time(seconds))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Waits for any other writer. The kernel frees the lock of one that was killed."""
    _refuse_foreign_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK_NAME).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield Store(folder)


def _refuse_foreign_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name the index folder first, then the wheels")
    # In this order, since a first run beside this one writes its catalog before the rest.
    taken = [name for name in (PAGE_NAME, FILES_FOLDER, TOOLS_ROOT) if (folder / name).exists()]
    if taken and not (folder / CATALOG_NAME).exists():
        raise InputError(
            f"{folder} has {taken[0]} but no {CATALOG_NAME}, so publishing could overwrite "
            f"somebody's pages; name an empty folder, or restore {CATALOG_NAME}"
        )


def _rename(source: Path, target: Path) -> None:
    source.replace(target)
    # Keeps the order of the renames through a power cut.
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
