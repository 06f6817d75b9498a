"""The pages that installers read. Every link is relative, so the folder can move."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from archwheel.index.catalog import FILES_FOLDER, Entry
from archwheel.index.variants import offered_variants, variants_document

PAGE_NAME = "index.html"
# PEP 691. pip reads upload times from this form alone.
JSON_PAGE_NAME = "index.v1_json"


class _Link(NamedTuple):
    # From the top of the index.
    path: str
    upload_time: str
    sha256: str | None = None
    metadata_sha256: str | None = None
    requires_python: str = ""
    yanked: str | None = None

    @property
    def filename(self) -> str:
        return PurePosixPath(self.path).name

    def url(self, root: str) -> str:
        return "../" * (root.count("/") + 2) + quote(self.path)


def simple_pages(entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    """Path and text of each page, a linked page before the page that links to it."""
    entries = sorted(entries, key=lambda entry: (entry.release, entry.filename))
    roots: dict[str, dict[str, list[_Link]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        roots[entry.root][entry.name].append(_link(entry))
        if entry.variant:
            # Written even if it ends up empty, so that no stale link stays on it.
            roots[entry.variants_root].setdefault(entry.name, [])

    releases = defaultdict(list)
    for entry in offered_variants(entries):
        root, copy, path = entry.variants_root, entry.variant, entry.variant_path
        assert copy and path
        hashes = {"sha256": copy.sha256, "metadata_sha256": copy.metadata_sha256}
        roots[root][entry.name].append(_link(entry)._replace(path=path, **hashes))
        stem = "-".join(copy.filename.split("-")[:2])
        releases[root, entry.name, f"{FILES_FOLDER}/{root}/{stem}-variants.json"].append(entry)
    for (root, name, path), wheels in releases.items():
        yield path, variants_document(wheels)
        roots[root][name].append(_Link(path, min(str(wheel.upload_time) for wheel in wheels)))

    for root, projects in sorted(roots.items()):
        for name, links in projects.items():
            anchors = [_anchor(link, root) for link in links]
            yield f"{root}/{name}/{PAGE_NAME}", _page(f"Links for {name}", anchors)
            yield f"{root}/{name}/{JSON_PAGE_NAME}", _json_page(name, links, root)
        names = [f'<a href="{name}/">{name}</a>' for name in sorted(projects)]
        yield f"{root}/{PAGE_NAME}", _page(root, names)


def file_path(entry: Entry) -> str:
    """From the top of the index, as in a URL: some servers read a bare `+` as a space."""
    return quote(entry.path)


def page_path(entry: Entry) -> str:
    """The page that lists it, by a path that needs no directory index from the server."""
    return f"{entry.root}/{entry.name}/{PAGE_NAME}"


def _link(entry: Entry) -> _Link:
    hashes = entry.sha256, entry.metadata_sha256
    return _Link(entry.path, str(entry.upload_time), *hashes, entry.requires_python, entry.yanked)


def _anchor(link: _Link, root: str) -> str:
    fragment = f"#sha256={link.sha256}" if link.sha256 else ""
    attributes = {"href": link.url(root) + fragment, "data-upload-time": link.upload_time}
    if link.requires_python:
        attributes["data-requires-python"] = link.requires_python
    if link.metadata_sha256:
        # PEP 714 renamed the attribute of PEP 658; older installers know only the second.
        for name in ("data-core-metadata", "data-dist-info-metadata"):
            attributes[name] = f"sha256={link.metadata_sha256}"
    if link.yanked is not None:
        attributes["data-yanked"] = link.yanked
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(link.filename)}</a>"


def _json_page(name: str, links: Sequence[_Link], root: str) -> str:
    files = [
        {
            "filename": link.filename,
            "url": link.url(root),
            "hashes": {"sha256": link.sha256} if link.sha256 else {},
            "upload-time": link.upload_time,
            "requires-python": link.requires_python or None,
            "core-metadata": {"sha256": link.metadata_sha256} if link.metadata_sha256 else False,
            "yanked": link.yanked or link.yanked is not None,
        }
        for link in links
    ]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}) + "\n"


def _page(title: str, links: list[str]) -> str:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="pypi:repository-version" content="1.0">',
        f"<title>{escape(title)}</title></head><body>",
        *(f"{link}<br>" for link in links),
        "</body></html>",
    ]
    return "\n".join(lines) + "\n"
