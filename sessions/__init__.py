"""What the nox sessions share."""

import os
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO

import nox
from nox.command import CommandFailed

from archwheel.build.fetch import uv_environment
from archwheel.errors import ToolchainError, download_advice, is_disk_full
from archwheel.project.stacks import find_stack

ROOT = Path(__file__).resolve().parent.parent
# Runs the package from this checkout, without installing it.
FROM_SOURCE = {"PYTHONPATH": str(ROOT / "python")}
PINNED_TORCH = f"torch=={find_stack().torch}"


def group(name: str) -> list[str]:
    """The requirements of a dependency group in pyproject.toml."""
    project = nox.project.load_toml(ROOT / "pyproject.toml")
    return list(nox.project.dependency_groups(project, name))


def install(session: nox.Session, *arguments: str) -> None:
    """Installs with uv, which downloads torch once for all sessions, and failing that with pip."""
    session.env.update(uv_environment())
    # In memory, since the disk may be full.
    with os.fdopen(os.memfd_create("errors"), "w+", errors="replace") as errors:
        python = partial(session.run_install, "python", "-m", stderr=errors)
        try:
            if session.venv_backend == "none" or not Path(session.bin, "uv").exists():
                session.install("uv", stderr=errors)
            try:
                python("uv", "pip", "install", "--quiet", *arguments)
            except CommandFailed:
                if is_disk_full(_whole(errors)):
                    raise
                session.warn(f"{_whole(errors)}uv failed; trying pip, which reads its own settings")
                errors.truncate(errors.seek(0))
                python("ensurepip", silent=True)
                python("pip", "install", *arguments)
        except CommandFailed:
            session.warn(f"{_whole(errors)}{download_advice(_whole(errors))}")
            raise SystemExit(ToolchainError.exit_code) from None


def _whole(file: IO[str]) -> str:
    file.seek(0)
    return file.read()


def run_on_checkout(session: nox.Session, command: str) -> None:
    """Runs `archwheel COMMAND` on these sources, with the session's arguments."""
    install(session, *group("runtime"))
    # Paths among the arguments are relative to where the user stands.
    with session.chdir(session.invoked_from):
        run_python(session, "-P", "-m", "archwheel", command, str(ROOT), *session.posargs)


def run_python(session: nox.Session, *arguments: str, env: Mapping[str, str] = FROM_SOURCE) -> None:
    """Ends nox with the child's exit code if it fails. `session.run` would turn each into 1."""
    if session.run("python", "-c", "", log=False) is None:
        return  # nox --install-only
    settings = {**os.environ, **session.env, **env}
    paths = [*(session.bin_paths or []), os.environ.get("PATH", os.defpath)]
    environment = {name: value for name, value in settings.items() if value is not None}
    environment["PATH"] = os.pathsep.join(paths)
    with subprocess.Popen(["python", *arguments], env=environment) as child:
        try:
            child.wait()
        except KeyboardInterrupt:
            child.wait()  # It got the signal too, and has compilers to stop.
            raise
    if child.returncode != 0:
        raise SystemExit(child.returncode if child.returncode > 0 else ToolchainError.exit_code)
