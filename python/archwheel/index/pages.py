"""The PEP 503 pages that installers read. Every link is relative, so the folder can move."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from urllib.parse import quote

from archwheel.index.catalog import FILES_FOLDER, PROJECT, Entry

PAGE_NAME = "index.html"


def simple_pages(entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
    """Path and text of each page, a linked page before the page that links to it."""
    roots = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.release, entry.filename)):
        roots[entry.root].append(entry)
    for root, files in sorted(roots.items()):
        folder = f"{root}/{PROJECT}/"
        links = [_file_link(entry, "../" * folder.count("/")) for entry in files]
        yield folder + PAGE_NAME, _page(f"Links for {PROJECT}", links)
        yield f"{root}/{PAGE_NAME}", _page(root, [f'<a href="{PROJECT}/">{PROJECT}</a>'])


def file_path(entry: Entry) -> str:
    """From the top of the index, as in a URL: some servers read a bare `+` as a space."""
    return f"{FILES_FOLDER}/{quote(entry.filename)}"


def _file_link(entry: Entry, to_top: str) -> str:
    attributes = {"href": f"{to_top}{file_path(entry)}#sha256={entry.sha256}"}
    if entry.requires_python:
        attributes["data-requires-python"] = entry.requires_python
    if entry.metadata_sha256:
        # PEP 714 renamed the attribute of PEP 658; older installers know only the second.
        for name in ("data-core-metadata", "data-dist-info-metadata"):
            attributes[name] = f"sha256={entry.metadata_sha256}"
    if entry.yanked is not None:
        attributes["data-yanked"] = entry.yanked
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(entry.filename)}</a>"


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
