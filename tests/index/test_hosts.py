"""Servers as they really are: buckets, redirects, logins, and connections that go wrong."""

import base64
import time
from contextlib import suppress
from typing import ClassVar

import pytest

from archwheel.errors import ToolchainError
from archwheel.index import fetch
from archwheel.index.fetch import fetch_catalog
from tests.index.environments import Bucket, QuietHandler, serving
from tests.index.test_install import PIP, both_installers
from tests.index.wheels import RELEASE

JSON = "application/vnd.pypi.simple.v1+json"
LOGIN = "Basic " + base64.b64encode(b"team:secret").decode()


def with_login(url):
    return url.replace("://", "://team:secret@")


def redirecting(target):
    """Sends what is under /old/ to `target`."""

    class Handler(QuietHandler):
        def answer(self):
            if not self.path.startswith("/old/"):
                return super().answer()
            self.send_response(302)
            self.send_header("Location", self.path.replace("/old/", target))
            self.send_header("Content-Length", "0")
            self.end_headers()

    return Handler


def sending(*pieces, pause=0):
    class Handler(QuietHandler):
        def answer(self):
            with suppress(OSError):
                for piece in pieces:
                    self.wfile.write(piece)
                    time.sleep(pause)

    return Handler


@both_installers
def test_install_works_from_a_bucket(installer, make_environment, index):
    environment = make_environment(torch=False)
    with serving(index.folder, handler=Bucket) as bucket:
        options = ["--arch", "8.6", "--installer", installer]
        result = environment.archwheel("install", "--index", f"{bucket.url}cu130/sm86/", *options)
    assert result.returncode == 0, result.stderr
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm86"
    assert environment.version("torch") == "2.99.0"


def test_a_403_is_not_blamed_on_the_login_alone(index):
    with serving(index.folder, handler=Bucket) as bucket, pytest.raises(ToolchainError) as raised:
        fetch_catalog(f"{bucket.url}wrong/")
    assert "HTTP 403, which some hosts say of a missing file" in str(raised.value)


class Negotiating(QuietHandler):
    """As nginx, set up by the hosting guide."""

    extensions_map: ClassVar = {".v1_json": JSON}

    def answer(self):
        if self.path.endswith("/") and JSON in self.headers["Accept"]:
            self.path += "index.v1_json"
        super().answer()


@pytest.mark.parametrize(
    ("installer", "option", "handler"),
    [
        ("pip", "--uploaded-prior-to", Negotiating),
        ("uv", "--exclude-newer", Negotiating),
        ("uv", "--exclude-newer", QuietHandler),
    ],
)
def test_installers_can_filter_by_upload_time(installer, option, handler, make_environment, index):
    environment = make_environment(torch=False, tools=False)
    with serving(index.folder, handler=handler) as server:
        line = f"{PIP[installer]} archwheel --no-deps --index-url {server.url}cu130/ {option}"
        assert environment.shell(f"{line} 2020-01-01T00:00:00Z").returncode != 0
        assert environment.shell(f"{line} 2999-01-01T00:00:00Z").returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu130.fat"


@both_installers
def test_install_works_under_such_a_filter_on_any_host(installer, make_environment, index):
    environment = make_environment(torch=("2.11.0", "13.0"))
    for variable in ("PIP_UPLOADED_PRIOR_TO", "UV_EXCLUDE_NEWER"):
        environment.variables[variable] = "2999-01-01T00:00:00Z"
    options = ["--arch", "8.6", "--installer", installer]
    result = environment.archwheel("install", "--index", index.url, *options)
    assert result.returncode == 0, result.stderr


@both_installers
def test_a_login_follows_a_redirect_on_the_same_host(installer, make_environment, index):
    environment = make_environment(torch=False)
    with serving(index.folder, LOGIN, redirecting("/")) as server:
        options = ["--arch", "8.6", "--installer", installer]
        result = environment.archwheel(
            "install", "--index", with_login(f"{server.url}old"), *options
        )
    assert result.returncode == 0, result.stderr
    assert "secret" not in result.stdout + result.stderr


def test_a_login_never_follows_a_redirect_to_another_server(index):
    with (
        serving(index.folder, LOGIN) as other,
        serving(index.folder, LOGIN, redirecting(other.url)) as first,
        pytest.raises(ToolchainError, match="HTTP 401"),
    ):
        fetch_catalog(with_login(f"{first.url}old/"))
    assert other.requests == ["/catalog.json"]


HEAD = b"HTTP/1.0 200 OK\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (redirecting("/old/"), "redirects in a loop"),
        (redirecting("/old/old/"), "redirects in a loop"),
        (sending(HEAD, b'Content-Length: 99\r\n\r\n{"schema": 2'), "connection was cut"),
        (sending(HEAD, b'\r\n{\n "schema": 2,'), "connection was cut"),
        (sending(CHUNKED, b'20\r\n{"schema"'), "connection was cut"),
        (sending(b"HTTP/1.0 503 Busy\r\n\r\n"), "HTTP 503; try again later"),
        (sending(b"HTTP/1.0 400 Bad\r\n\r\n"), "HTTP 400; check the address"),
    ],
)
def test_each_failure_is_called_what_it_is(handler, reason, tmp_path):
    with serving(tmp_path, handler=handler) as server, pytest.raises(ToolchainError, match=reason):
        fetch_catalog(f"{server.url}old/")


@pytest.mark.parametrize("start", [HEAD + b"X-Header: ", HEAD + b"\r\n"], ids=["header", "body"])
def test_a_server_that_drips_is_given_up(start, tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "_PATIENCE_SECONDS", 0.5)
    with (
        serving(tmp_path, handler=sending(start, *[b" "] * 200, pause=0.02)) as server,
        pytest.raises(ToolchainError, match="is too slow"),
    ):
        fetch_catalog(server.url)
