"""Publishing. A published file is never removed or replaced; it can only be yanked."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from packaging.utils import canonicalize_name

from archwheel.errors import InputError
from archwheel.index.admission import Terms, admit
from archwheel.index.catalog import CATALOG_NAME, Entry, upload_time
from archwheel.index.store import open_store
from archwheel.index.upload import Upload
from archwheel.index.variant_wheel import with_variant_copy


class Added(NamedTuple):
    entry: Entry
    # False if the index already had these very bytes.
    new: bool


def add_files(
    root: Path,
    paths: Sequence[Path],
    *,
    fail_on: str = "gap",
    ignore: Sequence[str] = (),
    torch: str | None = None,
    variants: bool = False,
) -> list[Added]:
    """Verifies every file, then publishes all of them or none.

    `torch` is the release that wheels were built with, for those that do not say.
    """
    uploads = [admit(path, Terms(fail_on, ignore, torch)) for path in paths]
    return publish(root, uploads, variants=variants)


def publish(root: Path, uploads: Sequence[Upload], *, variants: bool = False) -> list[Added]:
    """The second half of `add_files`."""
    if variants:
        with TemporaryDirectory() as scratch:
            return publish(root, [with_variant_copy(each, Path(scratch)) for each in uploads])
    with open_store(root) as store:
        entries = {entry.path: entry for entry in store.entries()}
        now, results = upload_time(time.time()), []
        for upload in uploads:
            published = _published_as(upload.entry, list(entries.values()))
            entry = published or replace(upload.entry, upload_time=now, variant=None)
            taken = {each.variant_path for each in entries.values()}
            if entry.variant is None and upload.entry.variant_path not in taken:
                entry = replace(entry, variant=upload.entry.variant)
            entries[entry.path] = entry
            results.append(Added(entry, new=published is None))
        for upload, (entry, _) in zip(uploads, results, strict=True):
            store.put_file(entry.path, upload.source, entry.sha256, upload.metadata)
            copy, path = upload.variant_copy, entry.variant_path
            if copy and path and entry.variant == upload.entry.variant:
                store.put_file(path, copy.source, copy.entry.sha256, copy.metadata)
        store.commit(list(entries.values()))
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
                known = sorted({(entry.name, entry.version) for entry in entries})
                versions = ", ".join(f"{project}=={version}" for project, version in known)
                raise InputError(f"{root} has no file or version {name!r}; it has {versions}")
            if len(projects := sorted({entry.name for entry in matches})) > 1:
                choices = " or ".join(f"{project}=={name}" for project in projects)
                raise InputError(f"several projects have a version {name}; name {choices}")
            changed |= {entry.path: replace(entry, yanked=reason) for entry in matches}
        store.commit([changed.get(entry.path, entry) for entry in entries])
    return list(changed.values())


def _is_named(entry: Entry, name: str) -> bool:
    project, _, version = name.rpartition("==")
    return Path(name).name == entry.filename or (
        canonicalize_name(project) in ("", entry.name)
        and version.removeprefix("v") in (str(entry.version), str(entry.release))
    )


def _published_as(new: Entry, entries: Sequence[Entry]) -> Entry | None:
    for entry in entries:
        if (entry.filename, entry.sha256) == (new.filename, new.sha256):
            return entry
    for entry in entries:
        if entry.path == new.path or _are_rivals(entry, new):
            clash = "other bytes" if entry.filename == new.filename else entry.filename
            raise InputError(
                f"{new.filename}: version {new.version} is taken by {clash} "
                f"(sha256 {entry.sha256[:12]}, not {new.sha256[:12]}). Published files never "
                "change, so raise the version and build again. Nothing was published"
            )
    return None


def _are_rivals(one: Entry, other: Entry) -> bool:
    """Under another build tag or glibc tag, other bytes would still answer to the same pin."""
    if len({(each.name, each.version, each.cpu, each.is_wheel) for each in (one, other)}) > 1:
        return False
    if one.root != other.root and (one.shares_name or other.shares_name):
        return False
    tags = one.python_tags | other.python_tags
    one_python_each = not any(tag.startswith("py") or tag.endswith("-abi3") for tag in tags)
    return not (tags and one_python_each and one.python_tags.isdisjoint(other.python_tags))
