"""Reading the catalog of an index, over HTTP or from a folder."""

import base64
import re
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from archwheel.errors import InputError, ToolchainError
from archwheel.index.catalog import CATALOG_NAME, PROJECT, TOOLS_ROOT, Entry, catalog_from_json
from archwheel.runtime.index_url import without_credentials

_TIMEOUT_SECONDS = 30
_MAX_CATALOG_BYTES = 64 << 20
_INNER_PAGE = re.compile(rf"(?<=/)({TOOLS_ROOT}|cu\d+(/sm[\w.]+)?)/({PROJECT}/)?$")


def fetch_catalog(index: str) -> tuple[str, list[Entry]]:
    """The top of the index and its entries. `index` may also be one of its roots."""
    for top in dict.fromkeys([index, _INNER_PAGE.sub("", index)]):
        if (text := _read(top + CATALOG_NAME)) is not None:
            return top, catalog_from_json(text, without_credentials(top) + CATALOG_NAME)
    raise InputError(
        f"{without_credentials(index)} has no {CATALOG_NAME}, so it is not an archwheel index; "
        "give the https:// URL of its front page, or the folder that `archwheel index add` wrote"
    )


def _read(url: str) -> bytes | None:
    shown = without_credentials(url)
    request = Request(shown)
    parts = urlsplit(url)
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            text: bytes = response.read(_MAX_CATALOG_BYTES + 1)
    except HTTPError as error:
        if error.code == 404:
            return None
        fix = "put user:password@ in the URL" if error.code in (401, 403) else "try again later"
        raise ToolchainError(f"{shown} answered HTTP {error.code}; {fix}") from error
    except (OSError, HTTPException, UnicodeError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, FileNotFoundError | NotADirectoryError):
            return None
        raise ToolchainError(
            f"cannot read {shown} ({cause!r}); check the address and the network"
        ) from error
    if len(text) > _MAX_CATALOG_BYTES:
        raise InputError(f"{shown} is larger than any catalog can be; check the address")
    return text
