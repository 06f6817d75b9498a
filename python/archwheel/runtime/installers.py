"""pip or uv, aimed at this very environment. Standard library only."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

INSTALLER_NAMES = ("pip", "uv")


@dataclass(frozen=True)
class Installer:
    name: str
    # The command up to its first requirement.
    install: tuple[str, ...]

    def reinstall(self, package: str) -> list[str]:
        """Options that install `package` afresh. pip can only do that to all or to no others."""
        if self.name == "uv":
            return ["--reinstall-package", package]
        return ["--force-reinstall", "--no-deps"]

    def force(self, packages: Iterable[str]) -> list[str]:
        """Options that install `packages` afresh, and neither look at nor touch any other."""
        if self.name == "uv":
            return [*(word for each in packages for word in self.reinstall(each)), "--no-deps"]
        return self.reinstall("")

    def refuses_html_pages(self) -> bool:
        """pip does, once it is set to filter by upload time: it reads that from JSON alone."""
        if self.name != "pip":
            return False
        settings = subprocess.run([*self.install[:-1], "config", "list"], capture_output=True)
        return b"uploaded-prior-to" in settings.stdout


def find_installer(name: str | None = None) -> Installer | None:
    """By default the one that installed archwheel, whose settings are known to work here."""
    python = sys.executable
    commands: dict[str, tuple[str, ...]] = {}
    if find_spec("pip"):
        commands["pip"] = (python, "-m", "pip", "install")
    if shutil.which("uv") or find_spec("uv"):
        uv = ("uv",) if shutil.which("uv") else (python, "-m", "uv")
        commands["uv"] = (*uv, "pip", "install", "--python", python)
    if shutil.which("pip"):
        commands.setdefault("pip", ("pip", "--python", python, "install"))
    wanted = [name] if name else [_our_installer(), *commands]
    return next((Installer(each, commands[each]) for each in wanted if each in commands), None)


def assumed_installer(name: str) -> Installer:
    """For a command that is only printed, where the installer is yet to be installed."""
    words = ("uv", "pip", "install", "--python", sys.executable)
    return Installer(name, words if name == "uv" else (sys.executable, "-m", "pip", "install"))


def uv_lock_file() -> Path | None:
    """Of the uv project that owns this environment. `uv run` restores what it says."""
    prefix = Path(sys.prefix).resolve()
    setting = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    for project in (*prefix.parents, Path.cwd(), *Path.cwd().parents):
        if (project / "uv.lock").is_file() and (project / setting).resolve() == prefix:
            return project / "uv.lock"
    return None


def _our_installer() -> str:
    try:
        return (distribution("archwheel").read_text("INSTALLER") or "").strip()
    except PackageNotFoundError:
        return ""
