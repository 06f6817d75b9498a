"""Reads an index as an installer would, sharing no code with what wrote it."""

import hashlib
import json
from html.parser import HTMLParser
from urllib.parse import unquote


def anchors(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tag == "a" and found.append(dict(attributes))
    text = page.read_text()
    assert text.rstrip().endswith("</html>"), f"{page} is cut short"
    parser.feed(text)
    return found


def digest(path):
    return f"sha256={hashlib.sha256(path.read_bytes()).hexdigest()}"


def check_index(root):
    """Asserts that every link holds. Returns the files on its pages, and those in its catalog."""
    linked = set()
    for page in root.rglob("index.html"):
        for anchor in anchors(page):
            path, _, fragment = anchor["href"].partition("#")
            target = page.parent / unquote(path) if path else page
            assert (target / "index.html" if path.endswith("/") else target).is_file(), target
            if page.parent != root and target.suffix in (".whl", ".gz"):
                linked.add(target.name)
                assert anchor["data-upload-time"].endswith("Z")
                assert fragment == digest(target)
                if target.suffix == ".whl":
                    beside = target.with_name(f"{target.name}.metadata")
                    assert anchor["data-core-metadata"] == digest(beside)
    catalog = root / "catalog.json"
    rows = json.loads(catalog.read_text())["files"] if catalog.exists() else []
    listed = {row["filename"] for row in rows}
    assert listed <= linked
    return linked, listed


def snapshot(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
