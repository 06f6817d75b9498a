"""Runs tasks in worker processes, or in this one, and their callbacks always in this one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

from archwheel.errors import ToolchainError

T = TypeVar("T")


class Workers:
    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._pending: dict[Future[Any], Callable[[Any], None]] = {}
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        if self._jobs > 1:
            # Forking needs no importable __main__, and spares each worker the imports.
            context = multiprocessing.get_context("fork")
            before = set(multiprocessing.active_children())
            self._pool = ProcessPoolExecutor(self._jobs, context, initializer=_become_worker)
            # They all start with the first task: now, before a progress bar starts its thread.
            self._pool.submit(int)
            self._processes = set(multiprocessing.active_children()) - before
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._pool is None:
            return
        if error is not None:
            for process in self._processes:
                process.kill()
        self._pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenProcessPool):
            raise ToolchainError(
                "a worker process was killed, most likely for lack of memory; try --jobs 1"
            ) from error

    def submit(self, task: Callable[[], T], then: Callable[[T], None]) -> None:
        if self._pool is None:
            then(task())
        else:
            self._pending[self._pool.submit(task)] = then

    def wait_for_room(self) -> None:
        self._wait_until(self._jobs - 1)

    def wait_for_all(self) -> None:
        self._wait_until(0)

    def _wait_until(self, most_pending: int) -> None:
        while len(self._pending) > most_pending:
            for future in wait(self._pending, return_when=FIRST_COMPLETED).done:
                self._pending.pop(future)(future.result())


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
