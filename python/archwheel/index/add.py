"""Publishing. A published file is never removed or replaced; it can only be yanked."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from archwheel.errors import InputError
from archwheel.index.catalog import CATALOG_NAME, Entry
from archwheel.index.store import open_store
from archwheel.index.upload import Upload, admit


class Added(NamedTuple):
    entry: Entry
    # False if the index already had these very bytes.
    new: bool


def add_files(root: Path, paths: Sequence[Path]) -> list[Added]:
    """Verifies every file, then publishes all of them or none."""
    return publish(root, [admit(path) for path in paths])


def publish(root: Path, uploads: Sequence[Upload]) -> list[Added]:
    """The second half of `add_files`."""
    with open_store(root) as store:
        entries = store.entries()
        results = []
        for upload in uploads:
            published = _published_as(upload.entry, entries)
            if published is None:
                entries.append(upload.entry)
            results.append(Added(published or upload.entry, new=published is None))
        for upload in uploads:
            store.put_file(upload.entry.filename, upload.content)
            if upload.entry.is_wheel:
                store.put_file(f"{upload.entry.filename}.metadata", upload.metadata)
        store.commit(entries)
    return results


def set_yanked(root: Path, names: Sequence[str], reason: str | None) -> list[Entry]:
    """Yanks files by name, version or release; with no `reason`, takes that back."""
    if not (root / CATALOG_NAME).is_file():
        raise InputError(f"{root} has no {CATALOG_NAME}; name the folder that `index add` wrote")
    if reason is not None:
        reason = " ".join(reason.split())
        if not reason.isprintable():
            raise InputError(f"the reason {reason!r} holds control characters; give plain text")
    with open_store(root) as store:
        entries = store.entries()
        changed: dict[str, Entry] = {}
        for name in names:
            matches = [entry for entry in entries if _is_named(entry, name)]
            if not matches:
                versions = ", ".join(map(str, sorted({entry.version for entry in entries})))
                raise InputError(f"{root} has no file or version {name!r}; it has {versions}")
            changed |= {entry.filename: replace(entry, yanked=reason) for entry in matches}
        store.commit([changed.get(entry.filename, entry) for entry in entries])
    return list(changed.values())


def _is_named(entry: Entry, name: str) -> bool:
    spellings = (entry.filename, str(entry.version), str(entry.release))
    return Path(name).name.removeprefix("v") in spellings


def _published_as(new: Entry, entries: Sequence[Entry]) -> Entry | None:
    # Not by file name alone: under another build tag or glibc tag, other bytes would still take
    # the place of the published ones behind the same pin.
    for entry in entries:
        if (entry.version, entry.cpu, entry.is_wheel) != (new.version, new.cpu, new.is_wheel):
            continue
        if (entry.filename, entry.sha256) == (new.filename, new.sha256):
            return entry
        clash = "other bytes" if entry.filename == new.filename else entry.filename
        raise InputError(
            f"{new.filename}: version {new.version} is taken by {clash} "
            f"(sha256 {entry.sha256[:12]}, not {new.sha256[:12]}). Published files never change, "
            "so raise the version and build again. Nothing was published"
        )
    return None
