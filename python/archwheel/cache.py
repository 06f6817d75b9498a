"""The one folder that archwheel keeps things in between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if named := os.environ.get("ARCHWHEEL_CACHE"):
        return Path(named).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "archwheel"
