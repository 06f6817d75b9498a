"""Downloads, kept in the cache."""

import hashlib
import json
import os
import posixpath
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import url2pathname

import requests

from archwheel.binary import limits
from archwheel.binary.wheel import check_limit
from archwheel.cache import cache_folder
from archwheel.errors import InputError, ToolchainError
from archwheel.runtime.index_url import without_credentials
from archwheel.verify.names import printable

Logins = Mapping[str, tuple[str, str]]

_TIMEOUT_SECONDS = 60
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Link(NamedTuple):
    url: str
    sha256: str | None = None

    @property
    def file_name(self) -> str:
        name = posixpath.basename(unquote(_split(self.url).path))
        return name if re.fullmatch(r"\w[\w.!+() -]{0,230}", name, re.ASCII) else "download"

    def __str__(self) -> str:
        """With no password, and no token in a query."""
        return printable(re.split("[?#]", without_credentials(self.url))[0])


def say(text: str) -> None:
    print(f"archwheel: {printable(text)}", file=sys.stderr)


def downloads_folder(key: str) -> Path:
    folder = (
        cache_folder() / "downloads" / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fix = "set ARCHWHEEL_CACHE to a folder that can be written"
        raise ToolchainError(f"cannot make {folder}: {error.strerror}; {fix}") from error
    return folder


def logins_in(text: str) -> dict[str, tuple[str, str]]:
    """Those of the URLs in it, by origin."""
    found = re.findall(r"(https?://)([^/\s:@]*)(?::([^/\s]*))?@([^/\s\"']+)", text)
    return {
        scheme + host: (unquote(user), unquote(password)) for scheme, user, password, host in found
    }


def origin(url: str) -> str:
    parts = _split(without_credentials(url))
    return f"{parts.scheme}://{parts.netloc}"


def download(link: Link, logins: Logins | None = None) -> Path:
    """A cached copy with a checksum stands. For one with none, the server is asked."""
    parts = _split(link.url)
    fragment = re.search(r"sha256=([0-9a-f]{64})", parts.fragment)
    link = link._replace(sha256=link.sha256 or (fragment[1] if fragment else None))
    if parts.scheme == "file":
        return _checked(Path(url2pathname(parts.path)), link)
    target = downloads_folder(link.sha256 or without_credentials(link.url)) / link.file_name
    if link.sha256 and target.exists():
        return target
    validators = target.with_name(".validators")
    conditions: dict[str, str] = {}
    with suppress(OSError, ValueError):
        conditions = json.loads(validators.read_bytes()) if target.exists() else {}
    with _response(link, conditions, logins or {}) as response:
        if response.status_code != requests.codes.not_modified or not conditions:
            with tempfile.TemporaryDirectory(dir=target.parent) as unfinished:
                _save(response, link, file := Path(unfinished, target.name))
                _checked(file, link).replace(target)
            known = {ask: response.headers.get(name) for name, ask in _VALIDATORS.items()}
            validators.write_text(json.dumps(known))
    return target


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise InputError(f"{Link(url)} is not a URL ({error}); check the address") from error


@contextmanager
def _response(
    link: Link, conditions: Mapping[str, str], logins: Logins
) -> Iterator[requests.Response]:
    named = (os.getenv(name) for name in ("REQUESTS_CA_BUNDLE", "PIP_CERT"))
    try:
        with requests.get(
            link.url,
            headers={"Accept-Encoding": "identity", **conditions},
            auth=logins.get(origin(link.url)),
            verify=next(filter(None, named), None) or ssl.get_default_verify_paths().cafile or True,
            stream=True,
            timeout=_TIMEOUT_SECONDS,
        ) as response:
            status = response.status_code
            if status in (401, 403):
                fix = "put user:password@ in the URL, or the login in ~/.netrc"
                raise InputError(f"{link} answered HTTP {status}; {fix}")
            if not response.ok:
                failure = InputError if status < 500 else ToolchainError
                raise failure(f"{link} answered HTTP {status}; check the address, or try later")
            yield response
    except requests.RequestException as error:
        failure = InputError if isinstance(error, ValueError) else ToolchainError
        cause = type(error).__name__
        raise failure(
            f"cannot download {link} ({cause}); check the address and the network"
        ) from error


def _save(response: requests.Response, link: Link, target: Path) -> None:
    from rich import progress
    from rich.console import Console

    length = response.headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() else None
    check_limit(size or 0, limits.MAX_WHEEL_BYTES, "it takes {} bytes")
    say(f"downloading {link.file_name}" + (f" ({size / 1e6:,.1f} MB)" if size else ""))
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    try:
        with bar, target.open("wb") as file:
            task = bar.add_task("", total=size)
            for piece in response.iter_content(limits.MIB):
                bar.advance(task, file.write(piece))
                check_limit(file.tell(), limits.MAX_WHEEL_BYTES, "it takes {} bytes")
    except requests.RequestException:
        raise
    except OSError as error:
        fix = "set ARCHWHEEL_CACHE to a folder with room"
        raise ToolchainError(f"cannot write {target}: {error.strerror}; {fix}") from error


def _checked(file: Path, link: Link) -> Path:
    if not file.is_file():
        raise InputError(f"{link} is not a file; check the address")
    if link.sha256:
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != link.sha256.lower():
                raise InputError(
                    f"{link} does not have the sha256 that was given for it; "
                    "find out why it changed, and then lock again"
                )
    return file
