"""An sccache server that lives as long as one build.

sccache stores each GPU's cubin apart, so one arch list finds the code that another compiled.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archwheel.build.process import run_tool, say, tied_to_this_process
from archwheel.errors import ToolchainError

_START_SECONDS = 60
_LONGEST_SOCKET_FOLDER = 60


@contextmanager
def compiler_cache(sccache: Path, storage: Path) -> Iterator[dict[str, str]]:
    """Yields the environment that sends compiles through the cache.

    sccache's own settings, such as SCCACHE_DIR or SCCACHE_BUCKET, take the place of `storage`.
    """
    short = len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER
    with tempfile.TemporaryDirectory(prefix="sccache-", dir=None if short else "/tmp") as folder:
        socket, log = Path(folder, "socket"), Path(folder, "log")
        client = {"SCCACHE_SERVER_UDS": str(socket), "ARCHWHEEL_SCCACHE": str(sccache)}
        # As our child, it shares this build's priority and its Ctrl-C.
        foreground = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        defaults = {"SCCACHE_DIR": str(storage), "SCCACHE_IDLE_TIMEOUT": "0"}
        with log.open("w") as output:
            server = subprocess.Popen(
                tied_to_this_process(sccache),
                env={**defaults, **os.environ, **client, **foreground},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            _wait_for_socket(server, socket, log)
            yield client
            _report(run_tool([sccache, "--show-stats", "--stats-format=json"], env=client))
            run_tool([sccache, "--stop-server"], env=client)
            server.wait()
        finally:
            server.terminate()
            server.wait()


def _wait_for_socket(server: subprocess.Popen[bytes], socket: Path, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not socket.exists():
        if server.poll() is not None or time.monotonic() > deadline:
            raise ToolchainError(
                f"sccache did not start: {log.read_text(errors='replace').strip()}\n"
                "Correct its SCCACHE_ settings, or add --no-compiler-cache."
            )
        time.sleep(0.01)


def _report(statistics: str) -> None:
    counters = json.loads(statistics)["stats"]
    reused, compiled = (
        counters[kind]["counts"].get("CUBIN", 0) for kind in ("cache_hits", "cache_misses")
    )
    if reused or compiled:
        say(f"Cubins: {compiled} compiled, {reused} from the compiler cache")
