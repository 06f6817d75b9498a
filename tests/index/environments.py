"""Throw-away virtual environments, and loopback servers for them to install from."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sysconfig
import threading
import venv
from contextlib import contextmanager, suppress
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HOST_PACKAGES = Path(sysconfig.get_path("purelib"))
TORCH_FOLDERS = ("torch", "triton")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.login and self.headers["Authorization"] != self.server.login:
            self.send_error(401)
        else:
            self.answer()

    def answer(self):
        super().do_GET()


class Bucket(QuietHandler):
    """As S3, and CloudFront before it: files by their exact path, and 403 for all else."""

    def answer(self):
        if Path(self.translate_path(self.path)).is_file():
            super().answer()
        else:
            self.send_error(403)


@contextmanager
def serving(folder, login=None, handler=QuietHandler):
    """A static server: .url, and the paths asked of it in .requests."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder))
    server.url = f"http://127.0.0.1:{server.server_port}/"
    server.requests, server.login = [], login
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@cache
def needed_by_torch():
    found, waiting = set(), ["torch"]
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            with suppress(importlib.metadata.PackageNotFoundError):
                wanted = map(Requirement, importlib.metadata.requires(name) or ())
                waiting += [each.name for each in wanted]
    return found


class Environment:
    """A new environment that has this one's packages, the real torch included unless declined.

    Their code is reached through links outside it and only their metadata is copied in, so an
    installer sees them as installed and cannot touch their files.
    """

    def __init__(self, folder, main_index=None, *, torch=True):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.prefix = folder / "venv"
        self.python = self.prefix / "bin/python"
        (self.site,) = self.prefix.glob("lib/python*/site-packages")
        self.main_index = main_index or (folder / "no-index").as_uri()
        self.variables = {}

        links = folder / "links"
        links.mkdir()
        (self.site / "links.pth").write_text(str(links))
        left_out = ("archwheel", *(() if torch else TORCH_FOLDERS))
        for path in HOST_PACKAGES.iterdir():
            if path.name.partition("-")[0] in left_out:
                continue
            if path.suffix != ".dist-info":
                (links / path.name).symlink_to(path)
            elif torch and canonicalize_name(path.name.partition("-")[0]) in needed_by_torch():
                self._copy_metadata(path)
        (self.prefix / "bin/uv").symlink_to(uv.find_uv_bin())
        (self.prefix / "bin/pip").write_text(f'#!/bin/sh\nexec "{self.python}" -m pip "$@"\n')
        (self.prefix / "bin/pip").chmod(0o755)

    def _copy_metadata(self, info):
        copy = self.site / info.name
        copy.mkdir()
        shutil.copy(info / "METADATA", copy)
        (copy / "RECORD").write_text(f"{info.name}/METADATA,,\n{info.name}/RECORD,,\n")

    def run(self, *command):
        ours = ("PIP_", "UV_", "PYTHON", "ARCHWHEEL_", "TRITON_")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(ours) and not name.lower().endswith("_proxy")
        }
        settings = {
            "HOME": str(self.folder),
            "PATH": f"{self.prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "VIRTUAL_ENV": str(self.prefix),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_COMPILE": "0",  # pip reads this one inverted
            "PIP_INDEX_URL": self.main_index,
            "UV_NO_CONFIG": "1",
            "UV_CACHE_DIR": str(self.folder / "uv-cache"),
            "UV_INDEX_URL": self.main_index,
        }
        return subprocess.run(
            list(map(str, command)),
            env=inherited | settings | self.variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def shell(self, line):
        return self.run("sh", "-c", line)

    def archwheel(self, *words):
        return self.run(self.prefix / "bin/archwheel", *words)

    def doctor(self, *words):
        result = self.archwheel("doctor", "--json", *words)
        assert "Traceback" not in result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == (1 if report["problems"] else 0)
        return report

    def put(self, *wheels):
        result = self.run("uv", "pip", "install", "--no-deps", "--no-index", *wheels)
        assert result.returncode == 0, result.stderr
        return self

    def version(self, name):
        importlib.metadata.MetadataPathFinder().invalidate_caches()
        found = importlib.metadata.distributions(name=name, path=[str(self.site)])
        return " and ".join(each.version for each in found) or None
