import pytest

from tests.index.conftest import foreign  # noqa: F401
from tests.index.wheels import RELEASE, our_wheel


@pytest.fixture(autouse=True)
def known_index(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_INDEX", "file:///index/")


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    return our_wheel(tmp_path_factory.mktemp("tools"), RELEASE, runnable=True)
