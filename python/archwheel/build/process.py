"""Running tools, and telling the user what is going on. All of it goes to standard error."""

import fcntl
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from archwheel.errors import ToolchainError
from archwheel.folders import make_folder as make_folder

_HEARTBEAT_SECONDS = 30
_QUOTED_LINES = 40
# prctl(PR_SET_PDEATHSIG, SIGTERM), in a process of its own: `preexec_fn` is unsafe beside threads.
_TIE = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); os.execv(sys.argv[1], sys.argv[1:])"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announces a long step, and shows that it is alive until it ends."""
    say(title)
    start, finished = time.monotonic(), threading.Event()

    def heartbeat() -> None:
        while not finished.wait(_HEARTBEAT_SECONDS):
            say(f"  ... {time.monotonic() - start:.0f} s")

    threading.Thread(target=heartbeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def run_tool(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Returns the standard output. `env` adds to this process's environment."""
    words = list(map(str, command))
    try:
        result = subprocess.run(
            words,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolchainError(f"cannot run {words[0]}: {error.strerror}") from error
    if result.returncode != 0:
        output = (result.stdout + result.stderr).strip().splitlines()[-_QUOTED_LINES:]
        heading = f"this command failed with status {result.returncode}: {shlex.join(words)}"
        raise ToolchainError("\n  ".join([heading, *output]))
    return result.stdout


def tied_to_this_process(*command: str | Path) -> list[str | Path]:
    """The command, made to end if this process is killed, so that no orphan holds the folder."""
    return [sys.executable, "-I", "-S", "-c", _TIE, *command]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other builds out of `folder`. The lock goes with the process, however that ends."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(folder.name + ".lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with step(f"Waiting for another build that is using {folder}"):
                fcntl.flock(file, fcntl.LOCK_EX)
        yield
