"""Demangles in a child process with little memory. This file is also that child's program.

A mangled name refers back to its own parts, so 300 bytes can stand for gigabytes, and the
demangling library cannot be told to stop.
"""

import atexit
import os
import resource
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE

# CUTLASS's names, the most repetitive in published wheels, grow less than 10 times.
_MOST_GROWTH = 100
_MEMORY_BYTES = 96 << 20
# Each costs a new process, so after these all names stay mangled.
_MOST_CRASHES = 20


class Demangler:
    _child: subprocess.Popen[bytes] | None

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.close)

    def demangle(self, name: str) -> str | None:
        """None for a name that is not valid or grows too much. `name` is printable ASCII."""
        with self._lock:
            if self._crashes >= _MOST_CRASHES:
                return None
            answer = b""
            try:
                with suppress(OSError):
                    answer = self._ask(name)
            finally:
                # Also after an interrupt, or the next name would get this one's answer.
                if not answer.endswith(b"\n"):
                    answer = b""
                    self._crashes += 1
                    self.close()
        return answer.decode(errors="replace").removesuffix("\n") or None

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()

    def _reset(self) -> None:
        self._child = None
        self._crashes = 0
        self._lock = threading.Lock()

    def _ask(self, name: str) -> bytes:
        child = self._child = self._child or _start()
        assert child.stdin and child.stdout
        child.stdin.write(f"{name}\n".encode())
        child.stdin.flush()
        return child.stdout.readline()


def _start() -> subprocess.Popen[bytes]:
    library = find_spec("pycxxfilt")
    if library is None or library.origin is None:
        raise ModuleNotFoundError("No module named 'pycxxfilt'", name="pycxxfilt")
    # Isolated, because the current folder may be an unpacked wheel.
    command = [sys.executable, "-I", "-S", __file__, str(Path(library.origin).parents[1])]
    # A locale archive can be larger than the memory limit.
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)


def _serve(packages: str) -> None:
    sys.path.append(packages)
    import pycxxfilt

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    for line in sys.stdin:
        try:
            text = pycxxfilt.demangle(line.removesuffix("\n")) or ""
        except ValueError:
            text = ""
        if len(text) > _MOST_GROWTH * len(line):
            sys.exit(1)
        print(text, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
