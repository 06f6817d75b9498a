"""One `vllm serve` on loopback, as a process group of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx

HOST = "127.0.0.1"
OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}
_CACHES = ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HUMMING_CACHE_DIR")


class ServerError(Exception):
    pass


class Server:
    """Starts with empty compiler caches, so its start-up time is a first start's."""

    def __init__(
        self,
        name: str,
        model: Path,
        folder: Path,
        options: Sequence[str],
        *,
        plugin: bool,
        profiled_steps: range,
    ) -> None:
        self.name = name
        self.log = folder / "log"
        self.traces = folder / "traces"
        self.traces.mkdir(parents=True)
        port = _free_port()
        self.url = f"http://{HOST}:{port}"
        profiler = {
            "profiler": "torch",
            "torch_profiler_dir": str(self.traces),
            "torch_profiler_with_stack": False,
            "torch_profiler_dump_cuda_time_total": False,
            "ignore_frontend": True,
            "delay_iterations": profiled_steps.start + 1,
            "max_iterations": len(profiled_steps),
        }
        command = [
            *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(model)),
            *(f"--host={HOST}", f"--port={port}", "--skip-tokenizer-init"),
            "--jit-monitor-verbose",
            f"--profiler-config={json.dumps(profiler)}",
            *options,
        ]
        self.environment = {
            **os.environ,
            **OFFLINE,
            **{variable: str(folder / variable.lower()) for variable in _CACHES},
            # Keeps the chat front end from downloading its vocabulary.
            "TIKTOKEN_ENCODINGS_BASE": str(folder),
            "VLLM_SERVER_DEV_MODE": "1",  # lets the warm-up call into the worker
            "ARCHWHEEL_VLLM": str(int(plugin)),
            "ARCHWHEEL_STRICT": "1",  # a fallback must not be timed under our name
        }
        self.environment.pop("VLLM_PLUGINS", None)  # which could leave ours out
        self._stopped = False
        self._started = time.monotonic()
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self) -> float:
        """Returns the seconds since the start."""
        while self._process.poll() is None:
            with suppress(httpx.HTTPError):
                httpx.get(f"{self.url}/health", trust_env=False).raise_for_status()
                return time.monotonic() - self._started
            time.sleep(0.5)
        raise ServerError(f"it ended with code {self._process.returncode} before it was ready")

    def compilations(self) -> int:
        """How many kernels it has compiled since it began to serve."""
        return self.log.read_bytes().count(b"compilation during inference")

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
