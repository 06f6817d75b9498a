"""dying_writer.py BASE OUT WHEEL...: publishes into copies of BASE, named OUT/1, OUT/2, ...

The writer of OUT/n gets SIGKILL at its nth call that changes a file, until one survives.
"""

import itertools
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from archwheel.index.add import publish
from archwheel.index.upload import read_upload

NOW = 1_800_000_000
# Each follows a change to the folder or makes one, so every state that it passes through is hit.
CALLS = {"write", "replace", "rename", "mkdir", "unlink", "flock", "_exit"}


def is_file_call(function):
    return not isinstance(function.__self__, str | bytes)


def die_at(step):
    steps = itertools.count(1)

    def watch(frame, event, function):
        if (
            event == "c_call"
            and function.__name__ in CALLS
            and is_file_call(function)
            and next(steps) == step
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


def main(base, out, *wheels):
    os.fsync = lambda _: None  # It guards against power cuts only, and takes most of the time.
    time.time = lambda: NOW
    uploads = list(map(read_upload, wheels))
    publish(shutil.copytree(base, out / "unharmed"), uploads)
    for step in itertools.count(1):
        root = shutil.copytree(base, out / str(step))
        if (child := os.fork()) == 0:
            die_at(step)
            publish(root, uploads)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            return status


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
