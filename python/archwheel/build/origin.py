"""Where this archwheel came from, as a URL that a project can name in its build requirements."""

import json
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from archwheel.build.kit import checkout
from archwheel.errors import InputError
from archwheel.runtime.index_url import without_credentials

# The tools alone. The top of the tree would compile archwheel's own ops for the installer's GPU.
_TOOLS_ONLY = "#subdirectory=python"


def typed_origin(text: str) -> str:
    """From a wheel, an sdist, a checkout or a git URL."""
    if "://" not in text:
        path = Path(text).expanduser().resolve()
        if not path.exists():
            raise InputError(f"{text} does not exist; name a wheel, a checkout or a git+ URL")
        text = path.as_uri()
    if not text.isprintable() or set(text) & set(' "\\'):
        raise InputError(f"{text!r} is not a URL; percent-encode its spaces and quotes")
    url = text if text.startswith("git+ssh:") else without_credentials(text)
    return url if "#" in url or url.endswith(".whl") else url + _TOOLS_ONLY


def recorded_origin() -> str | None:
    """None if an index supplied it, or a file that is gone."""
    if root := checkout():
        return typed_origin(str(root))
    try:
        record = json.loads(distribution("archwheel").read_text("direct_url.json") or "")
    except (PackageNotFoundError, ValueError):
        return None
    url = str(record["url"])
    if url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).exists():
        return None
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return url if url.endswith("/python") and not vcs else typed_origin(url)
