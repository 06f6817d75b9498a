"""Reading the catalog of an index, over HTTP or from a folder."""

import base64
from concurrent.futures import Future
from http.client import HTTPException, HTTPMessage, IncompleteRead
from threading import Thread
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from archwheel.errors import InputError, ToolchainError
from archwheel.index.catalog import CATALOG_NAME, Entry, catalog_from_json
from archwheel.index.roots import TOP_FOLDER
from archwheel.runtime.index_url import without_credentials

# A server must send this much in each such time, or all that it has.
_PATIENCE_SECONDS = 20
_LEAST_BYTES = 64 << 10
_MAX_CATALOG_BYTES = 64 << 20
_LOGIN = "Authorization"
_ADDRESS = "give the https:// URL of its front page, or the folder that `archwheel index add` wrote"


def fetch_catalog(index: str) -> tuple[str, list[Entry]]:
    """The top of the index and its entries. `index` may also be one of its inner pages."""
    forbidden = False
    for top in _possible_tops(index):
        url = top + CATALOG_NAME
        shown = without_credentials(url)
        try:
            return top, catalog_from_json(_read_in_time(url), shown)
        except HTTPError as error:
            # S3 answers 403 for a path that it does not have.
            if error.code not in (403, 404):
                raise ToolchainError(f"{shown} {_answer(error, url)}") from error
            forbidden |= error.code == 403
        except IncompleteRead as error:
            raise ToolchainError(
                f"the connection was cut before the end of {shown}; try again"
            ) from error
        except (OSError, HTTPException, UnicodeError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if not isinstance(cause, FileNotFoundError | NotADirectoryError):
                raise ToolchainError(
                    f"cannot read {shown} ({cause!r}); check the address and the network"
                ) from error
    shown = without_credentials(index)
    if forbidden:
        raise ToolchainError(
            f"{shown}{CATALOG_NAME} answered HTTP 403, which some hosts say of a missing file; "
            f"{_login_advice(index)}, or {_ADDRESS}"
        )
    raise InputError(f"{shown} has no {CATALOG_NAME}, so it is not an archwheel index; {_ADDRESS}")


def _possible_tops(index: str) -> list[str]:
    parts = index.split("/")
    # After the scheme and the host, and no deeper than cu130/torch211/sm86/NAME/.
    places = range(len(parts) - 1, max(2, len(parts) - 6), -1)
    return [index, *("/".join([*parts[:n], ""]) for n in places if TOP_FOLDER.fullmatch(parts[n]))]


def _answer(error: HTTPError, url: str) -> str:
    if error.code == 401:
        return f"answered HTTP 401; {_login_advice(url)}"
    if error.code < 400:
        return (
            "redirects in a loop, or to nowhere; mend the server's rules, or give the last address"
        )
    busy = error.code >= 500 or error.code in (408, 429)
    return f"answered HTTP {error.code}; {'try again later' if busy else 'check the address'}"


def _login_advice(url: str) -> str:
    has_login = url != without_credentials(url)
    return "check the user and the password" if has_login else "put user:password@ in the URL"


class _SameHostLogin(HTTPRedirectHandler):
    """Carries the login to the same server, or from its HTTP port to its HTTPS port."""

    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> Request | None:
        following = super().redirect_request(req, fp, code, msg, headers, newurl)
        old, new = urlsplit(req.full_url), urlsplit(newurl)
        same = old.netloc.lower() == new.netloc.lower() and new.scheme in (old.scheme, "https")
        if following and same and (login := req.get_header(_LOGIN)):
            following.add_unredirected_header(_LOGIN, login)
        return following


def _read_in_time(url: str) -> bytes:
    """In a thread, since a socket's timeout starts anew with every byte, of a header too."""
    received, outcome = bytearray(), Future[None]()

    def download() -> None:
        try:
            _read(url, received)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    thread = Thread(target=download, daemon=True)
    thread.start()
    while thread.is_alive():
        before = len(received)
        thread.join(_PATIENCE_SECONDS)
        if thread.is_alive() and len(received) - before < _LEAST_BYTES:
            raise ToolchainError(
                f"{without_credentials(url)} is too slow: it sent {len(received) - before} bytes "
                f"in {_PATIENCE_SECONDS} s; check the server and the network"
            )
    outcome.result()
    return bytes(received)


def _read(url: str, received: bytearray) -> None:
    request = Request(without_credentials(url))
    parts = urlsplit(url)
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header(_LOGIN, f"Basic {token}")
    with build_opener(_SameHostLogin).open(request, timeout=2 * _PATIENCE_SECONDS) as response:
        while chunk := response.read1(_LEAST_BYTES):
            received += chunk
            if len(received) > _MAX_CATALOG_BYTES:
                raise InputError(
                    f"{request.full_url} is larger than any catalog can be; check the address"
                )
        promised = response.headers.get("Content-Length", "")
    # With no length, only the text itself shows where it should end.
    unfinished = not received or (received[:1] == b"{" and not received.rstrip().endswith(b"\n}"))
    if len(received) < int(promised) if promised.isdecimal() else unfinished:
        raise IncompleteRead(bytes(received))
