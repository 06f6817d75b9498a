"""What a command that reads large files needs: a progress bar, and a clean end on a signal."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from archwheel.verify.names import printable
from archwheel.verify.scan import Progress


@contextmanager
def cleaning_up_when_terminated() -> Iterator[None]:
    """By default SIGTERM skips `finally`, which would leave unpacked libraries behind."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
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
