"""What surrounds cibuildwheel, with stand-ins for it and for the container engine."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from archwheel.errors import ToolchainError
from pipeline import container
from pipeline.cli import main
from pipeline.release import wheel_names

USER = 12345


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A user's cache, into which the container's root writes a toolchain."""
    if os.geteuid() != 0:
        pytest.skip("only root can make files of two owners")
    cache, engine = tmp_path / "a cache", tmp_path / "engine"
    cache.mkdir()
    os.chown(cache, USER, USER)
    # It runs what follows `run --rm --volume=... IMAGE`.
    engine.write_text('#!/bin/sh\ncase $4 in *manylinux_2_28_x86_64*) shift 4; exec "$@";; esac\n')
    engine.chmod(0o755)
    monkeypatch.setenv("ARCHWHEEL_CACHE", str(cache))
    monkeypatch.setenv("CIBW_CONTAINER_ENGINE", str(engine))
    return cache


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, ToolchainError("failed")])
def test_the_cache_stays_the_users_however_the_container_ends(cache, ending, tmp_path, monkeypatch):
    names, runs = wheel_names("default", "x86_64"), []

    def cibuildwheel(settings, option):
        runs.append(settings)
        (cache / "toolchain/cuda").mkdir(parents=True)
        (cache / "toolchain/outside").symlink_to(tmp_path)
        for name in names:
            Path(option.removeprefix("--output-dir="), name).touch()
        if ending:
            raise ending

    monkeypatch.setattr(container, "_cibuildwheel", cibuildwheel)
    with suppress(KeyboardInterrupt):
        main(["wheels", "--platform", "x86_64", "--out", str(tmp_path / "out")])
    assert len(runs) == 1
    assert {path.name: path.lstat().st_uid for path in cache.rglob("*")} == dict.fromkeys(
        ["toolchain", "cuda", "outside"], USER
    )
    assert tmp_path.stat().st_uid == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == set([] if ending else names)
