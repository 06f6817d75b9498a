"""Requirements, URLs and lock files, against a real pip and uv and an index on this machine."""

import base64
import gzip
import hashlib
import io
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.verify.packages import CPU, tar_of, wheel_of

OTHER_CPU = "aarch64" if CPU == "x86_64" else "x86_64"
LOGIN = "me:secret"
MARK = "open(__import__('os').environ['BUILD_MARK'], 'w')"
INSTALLERS = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture(scope="module")
def index(theirs, tmp_path_factory):
    """Its app needs kernels, and on one other machine helper. /private/ wants a login."""
    root = tmp_path_factory.mktemp("index")
    for name, version, library in [
        ("kernels", "1.0", "hopper"),
        ("kernels", "2.0", "portable"),
        ("helper", "1.0", "portable"),
    ]:
        for cpu in CPU, OTHER_CPU:
            files = {f"{name}/{cpu}.so": theirs / f"{library}.so"}
            wheel_of(root / name, name, files, version, tag=f"py3-none-linux_{cpu}")
    marker = f'platform_machine == "{OTHER_CPU}" and python_version == "3.10"'
    wheel_of(
        root / "app", "app", {}, requires=["kernels<2", f"helper; {marker}"], tag="py3-none-any"
    )
    (sdist := root / "source/source-1.0.tar.gz").parent.mkdir()
    sdist.write_bytes(gzip.compress(tar_of({"source-1.0/setup.py": MARK})))
    sent = []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.path.startswith("/private/"):
                if (
                    self.headers["Authorization"]
                    != "Basic " + base64.b64encode(LOGIN.encode()).decode()
                ):
                    return self.send_error(401)
                self.path = self.path.removeprefix("/private")
            return super().send_head()

        def list_directory(self, path):
            digests = {
                file.name: hashlib.sha256(file.read_bytes()) for file in Path(path).iterdir()
            }
            links = (
                f'<a href="{name}#sha256={each.hexdigest()}">{name}</a>'
                for name, each in digests.items()
            )
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            return io.BytesIO("\n".join(links).encode())

        def log_request(self, code="-", size="-"):
            if (self.command, code) == ("GET", 200) and self.path.endswith(".whl"):
                sent.append(self.path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        wheel_of(
            root / "sly",
            "sly",
            {},
            requires=[f"source @ {url}/source/{sdist.name}"],
            tag="py3-none-any",
        )
        yield SimpleNamespace(root=root, url=url, sent=sent)
        server.shutdown()


@pytest.fixture(autouse=True)
def settings(index, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BUILD_MARK", str(tmp_path / "built"))
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "built").exists()


@pytest.fixture
def libraries(cli):
    def read(*arguments):
        outcome = cli(*arguments, "--arch", "9.0", "--json")
        assert outcome.code in (0, 1), outcome.err
        return {each["path"]: each["status"]["9.0"] for each in outcome.json["libraries"]}

    return read


PINNED = {f"kernels/{CPU}.so": "native"}
ELSEWHERE = ["--cpu", OTHER_CPU, "--python", "3.10"]
THERE = {f"kernels/{OTHER_CPU}.so": "native", f"helper/{OTHER_CPU}.so": "ptx"}


@INSTALLERS
def test_requirement_brings_its_dependencies_and_is_cached(libraries, index, installer):
    assert libraries("app==1.0", "--installer", installer) == PINNED
    index.sent.clear()
    assert libraries("app==1.0", "--installer", installer) == PINNED
    assert index.sent == []


@INSTALLERS
def test_stated_python_and_cpu_decide_tags_and_markers(libraries, installer):
    assert libraries("app>=0", "--installer", installer, *ELSEWHERE) == THERE


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "uv.toml"])
def test_private_index_of_either_installer(cli, index, tmp_path, monkeypatch, setting):
    monkeypatch.delenv("PIP_INDEX_URL")
    if setting == "uv.toml":
        (tmp_path / setting).write_text(
            f'[[index]]\nname = "our-own"\nurl = "{index.url}/private/"\ndefault = true'
        )
        monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "secret")
    else:
        monkeypatch.setenv(setting, index.url.replace("//", f"//{LOGIN}@") + "/private/")
    outcome = cli("kernels==1.0", "--arch", "9.0")
    assert outcome.code == 0 and "kernels 1.0" in outcome.out
    assert "secret" not in outcome.out + outcome.err


@INSTALLERS
@pytest.mark.parametrize("requirement", ["source==1.0", "sly==1.0"])
def test_nothing_is_built(cli, installer, requirement):
    outcome = cli(requirement, "--installer", installer)
    assert outcome.code == 2 and "from wheels alone" in outcome.err


@INSTALLERS
def test_requirements_file_as_people_write_it(cli, index, tmp_path, installer):
    (folder := tmp_path / "my project").mkdir()
    (folder / "setup.py").write_text(MARK)
    (folder / "pins.txt").write_text("kernels<2\n")
    (folder / "base.txt").write_text("kernels \\\n  >=1  # the kernels\n-r requirements.txt\n")
    (helper,) = (index.root / "helper").glob(f"*{CPU}.whl")
    (folder / helper.name).write_bytes(helper.read_bytes())
    lines = [
        "# all of it",
        "--no-binary :all:",
        "-r base.txt",
        "-c pins.txt",
        "-e .",
        f"./{helper.name}",
        "source; os_name == 'nt'",
    ]
    (folder / "requirements.txt").write_text("\r\n".join(lines), "utf-16")
    report = cli(
        folder / "requirements.txt", "--arch", "9.0", "--json", "--installer", installer
    ).json
    verdicts = {
        (each["name"], each["version"]): each["verdicts"]["9.0"] for each in report["distributions"]
    }
    assert verdicts == {
        ("helper", "1.0"): "runs",
        ("kernels", "1.0"): "runs",
        ("-e .", ""): "doubt",
    }


def test_local_wheel_that_was_built_again_is_not_taken_from_the_cache(libraries, theirs, tmp_path):
    (tmp_path / "requirements.txt").write_text("--no-index\n-f dist\nfresh")
    for library, status in ("hopper", "native"), ("portable", "ptx"):
        wheel_of(tmp_path / "dist", "fresh", {"a.so": theirs / f"{library}.so"})
        assert libraries("requirements.txt") == {"a.so": status}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("app\nkernels=1.0", "line 2"),
        ("-r absent.txt", "no such file"),
        ("~a\0p\0p\0", "UTF-8"),
        ("# nothing", "no package"),
        ("-e .", "source code"),
    ],
)
def test_bad_requirements_file(cli, tmp_path, text, cause):
    (tmp_path / "requirements.txt").write_text(text)
    outcome = cli("requirements.txt")
    assert outcome.code == 2 and cause in outcome.err


def test_url_is_fetched_again_only_when_it_changes(cli, libraries, index, theirs):
    wheel = wheel_of(index.root / "nightly", "nightly", {"a.so": theirs / "hopper.so"})
    url = f"{index.url}/private/nightly/{wheel.name}"
    assert "HTTP 401" in cli(url).err
    url = url.replace("//", f"//{LOGIN}@")
    index.sent.clear()
    assert libraries(url) == libraries(url) == {"a.so": "native"}
    assert len(index.sent) == 1
    wheel_of(wheel.parent, "nightly", {"a.so": theirs / "portable.so"})
    os.utime(wheel, (0, wheel.stat().st_mtime + 10))
    assert libraries(url) == {"a.so": "ptx"}
    assert "secret" not in "".join(cli(url, "--json")[1:])
    assert libraries(f"{url}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}")
    for bad, cause in (
        (f"{url}#sha256={'0' * 64}", "sha256"),
        (f"{url}x", "HTTP 404"),
        ("http://[", "not a URL"),
    ):
        outcome = cli(bad)
        assert outcome.code == 2 and cause in outcome.err


PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.10"
optional-dependencies = { old = ["app"], new = ["kernels>=2"] }

[tool.uv]
conflicts = [[{ extra = "old" }, { extra = "new" }]]
"""


def uv(index, *arguments):
    options = ["--quiet", "--no-cache", "--python", sys.executable, "--default-index", index.url]
    subprocess.run([sys.executable, "-m", "uv", *arguments, *options], check=True)


def test_lock_files_that_uv_wrote(cli, libraries, index, tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    uv(index, "lock")
    uv(index, "export", "--extra", "old", "-o", "pylock.toml")
    assert "also has new, old, which --extra adds" in cli("uv.lock").err
    assert libraries("uv.lock", "--extra", "new") == {f"kernels/{CPU}.so": "ptx"}
    for lock in ["uv.lock", "--extra", "old"], ["pylock.toml"]:
        assert libraries(*lock) == PINNED
        assert libraries(*lock, *ELSEWHERE) == THERE
        assert "--python" in cli(*lock, "--python", "3.9").err
        assert "no extra or group gpu" in cli(*lock, "--extra", "gpu").err


def test_locked_wheel_that_changed_and_one_that_is_source(cli, index, tmp_path):
    (wheel,) = (index.root / "kernels").glob(f"*1.0*{CPU}.whl")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    text = f"""
        lock-version = "1.0"
        created-by = "hand"
        [[packages]]
        name = "kernels"
        wheels = [{{ url = "{index.url}/kernels/{wheel.name}", hashes.sha256 = "{digest}" }}]
        [[packages]]
        name = "source"
        sdist = {{ url = "{index.url}/source/source-1.0.tar.gz", hashes.sha256 = "0" }}
    """
    (lock := tmp_path / "pylock.toml").write_text(text, "utf-8-sig")
    report = cli(lock, "--arch", "9.0", "--json").json
    assert (report["verdicts"], report["doubts"][0]["code"]) == ({"9.0": "doubt"}, "not-read")
    lock.write_text(text.replace(digest, digest[::-1]))
    outcome = cli(lock)
    assert outcome.code == 2 and "sha256" in outcome.err
