"""A wheel again, with the version, the platform tag and the manifest that it has now."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name

from archwheel.errors import InputError, ToolchainError
from archwheel.folders import make_folder
from archwheel.formats.manifest import DIST_INFO_FILE, Manifest, manifest_path
from archwheel.slicing import archive
from archwheel.slicing.archive import Packed
from archwheel.slicing.original import Original, open_wheel, reading
from archwheel.verify.names import printable

# The signatures are of the old RECORD.
_MADE_ANEW = ("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s")
_FIELD = re.compile(rb"[^\r\n]+\r?\n(?:[ \t].*\n)*")
_BLANK_LINE = re.compile(rb"^\r?\n", re.MULTILINE)
_FOR_AN_EXTRA = re.compile(r";.*\bextra\b", re.DOTALL)


def rewrite_wheel(
    wheel: Path,
    out: Path,
    manifest: Manifest,
    *,
    requires: Sequence[str] = (),
    extra: Mapping[str, bytes] | None = None,
) -> Path:
    """The version and the platform tag come from `manifest`.

    Each of `requires` replaces the requirements of that name. `extra` adds files to .dist-info.
    """
    with repacking(open_wheel(wheel), out) as repacker:
        return repacker.write(manifest, {}, requires=requires, extra=extra)


class Repacker:
    def __init__(self, original: Original, out: Path, spool: IO[bytes]) -> None:
        self.original, self.out, self.spool = original, out, spool
        self.unchanged: dict[str, Packed] = {}
        self.drafts: dict[Path, Path] = {}

    def write(
        self,
        manifest: Manifest,
        changed: Mapping[str, Packed],
        *,
        requires: Sequence[str] = (),
        extra: Mapping[str, bytes] | None = None,
    ) -> Path:
        """Returns the path that the wheel has once `repacking` ends."""
        original = self.original
        stem = f"{original.name.replace('-', '_')}-{manifest.version}"
        path = self.out / f"{stem}-{original.python_tags}-{manifest.platform}.whl"
        if path.exists() and path.samefile(original.path):
            raise InputError(
                printable(f"the result would replace {original.path}; give --out another folder")
            )
        dist_info = f"{stem}.dist-info"
        texts = {f"{dist_info}/{name}": text for name, text in (extra or {}).items()}
        texts[f"{dist_info}/METADATA"] = changed_metadata(
            original.metadata_file("METADATA"), manifest.version, requires
        )
        texts[f"{dist_info}/WHEEL"] = _wheel_file(original, manifest.platform)
        home = manifest_path(manifest.package) if manifest.package else None
        texts[home or f"{dist_info}/{DIST_INFO_FILE}"] = _manifest_text(original, manifest)

        stale = {original.manifest_path, *(f"{original.dist_info}/{name}" for name in _MADE_ANEW)}
        members = {
            _renamed(name, stem): changed.get(name) or self._as_it_is(name)
            for name in original.entries
            if name not in stale
        }
        members |= {name: archive.compressed([text], self.spool) for name, text in texts.items()}
        # Installers that fetch ranges expect the metadata at the end.
        order = sorted(members, key=lambda name: (name.startswith(f"{dist_info}/"), name))
        members = {name: members[name] for name in order}
        record = f"{dist_info}/RECORD"
        members[record] = archive.compressed([_record(members, record)], self.spool)

        draft = self.drafts[path] = self.out / f".{os.getpid()}-{len(self.drafts)}.partial"
        with draft.open("wb") as file:
            archive.write_zip(file, members)
        return path

    def _as_it_is(self, name: str) -> Packed:
        if name not in self.unchanged:
            with reading(self.original.path, name):
                self.unchanged[name] = archive.unchanged(self.original.entries[name])
        return self.unchanged[name]


@contextmanager
def repacking(original: Original, out: Path) -> Iterator[Repacker]:
    """The wheels that were written appear in `out` together, and only if nothing failed."""
    make_folder(out, "--out")
    with tempfile.TemporaryFile(dir=out) as spool:
        repacker = Repacker(original, out, spool)
        try:
            yield repacker
            for path, draft in repacker.drafts.items():
                draft.replace(path)
        except OSError as error:
            raise ToolchainError(
                f"cannot write to {out} ({error.strerror}); free some room there, about three "
                "times the wheel's size, or choose another folder with --out"
            ) from error
        finally:
            for draft in repacker.drafts.values():
                draft.unlink(missing_ok=True)


def required_name(requirement: str) -> str | None:
    """None if only an extra asks for it."""
    name = re.match(r"\s*([\w.-]+)", requirement)
    return canonicalize_name(name[1]) if name and not _FOR_AN_EXTRA.search(requirement) else None


def _renamed(path: str, stem: str) -> str:
    folder = re.match(r"[^/]+(\.dist-info)/|[^/]+-[^/]+(\.data)/", path)
    return f"{stem}{folder[1] or folder[2]}/{path[folder.end() :]}" if folder else path


def _manifest_text(original: Original, manifest: Manifest) -> bytes:
    if original.manifest_path is None:
        return manifest.to_json().encode()
    return manifest.to_json_like(original.read(original.manifest_path)).encode()


def changed_metadata(text: bytes, version: str, requires: Sequence[str]) -> bytes:
    text = _with_field(text, "Version", [version])
    names = set(map(required_name, requires)) - {None}
    return _with_field(text, "Requires-Dist", requires, lambda old: required_name(old) in names)


def _wheel_file(original: Original, platform: str) -> bytes:
    *_, python, abi = original.python_tags.split("-")
    tags = sorted(map(str, parse_tag(f"{python}-{abi}-{platform}")))
    return _with_field(original.metadata_file("WHEEL"), "Tag", tags)


def _with_field(
    text: bytes,
    key: str,
    values: Sequence[str],
    is_replaced: Callable[[str], bool] = lambda _: True,
) -> bytes:
    """Every other byte stays, which `email` does not promise."""
    text += b"" if text.endswith(b"\n") else b"\n"
    end = blank.start() if (blank := _BLANK_LINE.search(text)) else len(text)
    kept: list[bytes] = []
    place = None
    for field in _FIELD.findall(text[:end]):
        name, _, value = field.decode(errors="replace").partition(":")
        if name.lower() == key.lower() and is_replaced(value):
            place = len(kept)
        else:
            kept.append(field)
    place = len(kept) if place is None else place
    kept[place:place] = (f"{key}: {value}\n".encode() for value in values)
    return b"".join(kept) + text[end:]


def _record(members: Mapping[str, Packed], own_path: str) -> bytes:
    rows = [(name, member.record_hash, str(member.size)) for name, member in members.items()]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*rows, (own_path, "", "")])
    return text.getvalue().encode()
