"""Tests on other projects' wheels. `nox -s public_wheels` runs them; the default suite does not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from archwheel.build.process import locked

FOLDER = os.environ.get("ARCHWHEEL_PUBLIC_WHEELS")
collect_ignore_glob = [] if FOLDER else ["test_*.py"]

# pip matches the tags that it is given, and no older ones.
_PLATFORMS = ["manylinux1", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 40))]


@pytest.fixture(scope="session")
def public_wheel():
    """public_wheel("vllm==0.17.0", "aarch64") is that wheel's path, downloaded on first use."""
    folder = Path(FOLDER)
    folder.mkdir(parents=True, exist_ok=True)

    def find(requirement, cpu="x86_64"):
        name, version = requirement.split("==")
        pattern = f"{name.replace('-', '_')}-{version}-*_{cpu}.whl"
        with locked(folder / "download"):
            if not any(folder.glob(pattern)):
                platforms = [f"--platform={platform}_{cpu}" for platform in _PLATFORMS]
                options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", *platforms]
                command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
                subprocess.run([*command, *options, requirement], check=True)
        return min(folder.glob(pattern))

    return find
