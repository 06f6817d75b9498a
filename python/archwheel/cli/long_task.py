"""What a command that reads large files needs: a progress bar, and a clean end on a signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from archwheel.verify.names import printable
from archwheel.verify.scan import Progress

_ENDING_SIGNALS = signal.SIGTERM, signal.SIGHUP
# Each worker may hold an image of over 100 MB, and more workers soon wait on one large file.
MOST_JOBS = 2


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1, MOST_JOBS)


@contextmanager
def cleaning_up_when_terminated() -> Iterator[None]:
    """By default these signals skip `finally`, which would leave unpacked libraries behind."""

    def end(number: int, _: object) -> None:
        # A closing terminal sends two, and the second must not cut the cleaning short.
        for each in _ENDING_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    with ExitStack() as stack:
        for each in (
            _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        ):
            if signal.getsignal(each) is not signal.SIG_IGN:  # As under nohup.
                stack.callback(signal.signal, each, signal.signal(each, end))
        yield


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task("", total=1.0)

    def show(done: float, path: str) -> None:
        bar.update(task, completed=done, description=printable(path))
        # Not sooner: its thread must not exist yet when the workers are forked.
        bar.start()

    try:
        yield show
    finally:
        bar.stop()
