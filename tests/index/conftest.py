import pytest

from archwheel.cli import main
from tests.index.environments import Environment, serving
from tests.index.foreign import Foreign, compile_libraries
from tests.index.wheels import (
    RELEASE,
    our_sdist,
    our_wheel,
    project_wheel,
    publish_unverified,
    torch_wheel,
)

SLICES = ["cu130.sm80", "cu130.sm86", "cu130.sm90", "cu130.sm121", "cu130.fat", "cu128.sm86"]


@pytest.fixture(autouse=True)
def no_index_from_outside(monkeypatch):
    monkeypatch.delenv("ARCHWHEEL_INDEX", raising=False)


@pytest.fixture(scope="session")
def release_files(tmp_path_factory):
    """A release, the tools wheel first."""
    folder = tmp_path_factory.mktemp("release")
    versions = [RELEASE, *(f"{RELEASE}+{label}" for label in SLICES)]
    wheels = [our_wheel(folder, version, runnable=True) for version in versions]
    return [*wheels, our_sdist(folder, RELEASE)]


@pytest.fixture(scope="session")
def index(tmp_path_factory, release_files):
    """That release, served from a subfolder as on GitHub Pages."""
    top = tmp_path_factory.mktemp("served")
    publish_unverified(top / "project", release_files)
    with serving(top) as server:
        server.url += "project/"
        server.folder = top / "project"
        yield server


@pytest.fixture(scope="session")
def main_index(tmp_path_factory):
    """Plays the public registry: some torch releases, and strangers' archwheel and acme."""
    top = tmp_path_factory.mktemp("registry")
    project_wheel(top / "archwheel", "archwheel", "99.0", {"archwheel/__init__.py": b""})
    project_wheel(top / "archwheel", "archwheel", RELEASE, {"archwheel/__init__.py": b""})
    project_wheel(top / "acme", "acme", "1.0", {"acme/__init__.py": b"", "acme/stranger.py": b""})
    project_wheel(top / "helper", "helper", "3.0", {"helper/__init__.py": b""})
    for version, cuda in [("2.10.0", "12.8"), ("2.11.0", "13.0"), ("2.99.0", "13.2")]:
        torch_wheel(top / "torch", version, cuda)
    with serving(top) as server:
        yield server


@pytest.fixture
def foreign(made_once, toolkit, tmp_path):
    libraries = made_once("index-libraries", lambda folder: compile_libraries(toolkit, folder))
    return Foreign(libraries, tmp_path)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def command(root, capsys):
    """command("add", ...) runs `archwheel index` on `root`, and gives its exit code and output."""

    def run(action, *words):
        capsys.readouterr()
        code = main(["index", action, str(root), *map(str, words)])
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def make_environment(tmp_path, main_index, release_files):
    """With the tools wheel, and the real torch, none, or a stand-in of (version, CUDA)."""

    def make(torch=True, tools=True):
        environment = Environment(tmp_path / "env", main_index.url, torch=torch is True)
        if isinstance(torch, tuple):
            environment.put(torch_wheel(tmp_path, *torch))
        return environment.put(release_files[0]) if tools else environment

    return make
