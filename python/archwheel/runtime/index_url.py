"""Which index this environment uses. There is no default host. Standard library only."""

import json
import os
import re
import site
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit, urlunsplit

from archwheel.errors import InputError

INDEX_VARIABLE = "ARCHWHEEL_INDEX"
RECORD_FORMAT_VERSION = 1

# Outside the package, so that it outlives the switch from one wheel to another.
_RECORD_FOLDER = "share/archwheel"
_RECORD_NAME = "index.json"
_PAGE_NAME = re.compile(r"/(index\.html|catalog\.json)$")
_URL_PUNCTUATION = "%/:@!$&'()*+,;=~"


def normalize_index(text: str) -> str:
    """A URL or folder as typed, as a URL that ends in a slash."""
    text = text.strip()
    advice = "give the https:// URL or the folder that `archwheel index add` wrote"
    if not text or not text.isprintable():
        raise InputError(f"{text!r} is not an index; {advice}")
    if "://" not in text:
        # Path.expanduser raises for a user who does not exist.
        text = Path(os.path.expanduser(text)).absolute().as_uri()  # noqa: PTH111
    try:
        parts = urlsplit(text)
        remote = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError as error:
        raise InputError(f"the index URL is malformed ({error}); {advice}") from error
    if not remote and parts.scheme != "file":
        raise InputError(f"{without_credentials(text)!r} is not an index; {advice}")
    path = quote(_PAGE_NAME.sub("", parts.path).rstrip("/"), safe=_URL_PUNCTUATION)
    return urlunsplit((parts.scheme, parts.netloc, f"{path}/", "", ""))


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def known_index(project: str = "") -> str | None:
    """ARCHWHEEL_INDEX, else the index that `archwheel install` last used here.

    With a normalized `project`, the one that it came from is preferred.
    """
    if text := os.environ.get(INDEX_VARIABLE, "").strip():
        try:
            return normalize_index(text)
        except InputError as error:
            raise InputError(f"{INDEX_VARIABLE}: {error}") from error
    for path in (*_record_paths(project), *_record_paths()):
        try:
            record = json.loads(path.read_bytes())
            if record["schema"] == RECORD_FORMAT_VERSION:
                return normalize_index(record["index"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # Only a convenience: without it, commands ask for --index.
    return None


def record_index(url: str, project: str = "") -> bool:
    """Remembers `url` for this environment. False if there is nowhere to write."""
    record = {"schema": RECORD_FORMAT_VERSION, "index": without_credentials(url)}
    for path in reversed(_record_paths(project)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(record) + "\n", "utf-8")
        except OSError:
            continue
        return True
    return False


def _record_paths(project: str = "") -> list[Path]:
    """In the order of the import path: the user's own packages come first."""
    user_base = [site.getuserbase()] if site.ENABLE_USER_SITE else []
    return [Path(base, _RECORD_FOLDER, project, _RECORD_NAME) for base in (*user_base, sys.prefix)]
