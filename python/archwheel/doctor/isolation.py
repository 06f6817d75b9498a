"""Runs code that may crash, hang or print, such as importing a broken torch, in a child."""

import faulthandler
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

_Step = TypeVar("_Step")

# A first import of torch from a network file system can take minutes.
TIMEOUT_SECONDS = 300


class Isolated(Generic[_Step]):
    """Starts `steps` at once. What it yields before it fails is kept."""

    def __init__(self, steps: Callable[[], Iterator[_Step]]) -> None:
        # Forked, so that it finds exactly the packages that this process would.
        context = multiprocessing.get_context("fork")
        self._receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(steps, sender), daemon=True)
        self._process.start()
        sender.close()

    def outcome(self) -> tuple[list[_Step], str | None]:
        """What it yielded, and why it did not finish, if it did not."""
        steps: list[_Step] = []
        try:
            while self._receiver.poll(TIMEOUT_SECONDS):
                finished, value = self._receiver.recv()
                if finished:
                    return steps, value
                steps.append(value)
            return steps, f"it hung for {TIMEOUT_SECONDS} s"
        except EOFError:
            self._process.join()
            status = self._process.exitcode or 0
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            return steps, f"it ended the process ({how})"
        finally:
            self._process.kill()
            self._process.join()
            self._receiver.close()


def _run(steps: Callable[[], Iterator[object]], sender: Connection) -> None:
    faulthandler.disable()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    failure = None
    try:
        for value in steps():
            sender.send((False, value))
    except BaseException as error:  # A broken package may even raise SystemExit.
        failure = f"{type(error).__name__}: {error}"
    sender.send((True, failure))
