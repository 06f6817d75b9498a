import pytest


@pytest.fixture(autouse=True)
def known_index(monkeypatch):
    monkeypatch.setenv("ARCHWHEEL_INDEX", "file:///index/")
