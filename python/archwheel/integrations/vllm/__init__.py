"""The vLLM plugin's entry point. vLLM imports this in every process, so it stays light."""

import os

from archwheel.errors import InputError, ToolchainError

SWITCH = "ARCHWHEEL_VLLM"
# The plugin builds on vLLM's internal classes, which change with every minor release.
TESTED_RELEASE = "0.35"
TURN_OFF = f"unset {SWITCH} to use vLLM's own kernels"

_ON = ("1", "true", "yes", "on")
_OFF = ("", "0", "false", "no", "off")


def register() -> None:
    """Does nothing unless ARCHWHEEL_VLLM=1. Safe to call again."""
    if not _asked_for():
        return
    _require_tested_release()
    from .setup import install

    install()


def _asked_for() -> bool:
    value = os.environ.get(SWITCH, "").strip().lower()
    if value not in _ON + _OFF:
        raise InputError(f"{SWITCH}={value!r} is not understood. Set it to 1 or 0.")
    return value in _ON


def _require_tested_release() -> None:
    from importlib.metadata import version

    installed = version("vllm")
    if not installed.startswith(f"{TESTED_RELEASE}."):
        raise ToolchainError(
            f"archwheel's plugin is tested with vLLM {TESTED_RELEASE}, not {installed}. "
            f'Run: pip install "vllm=={TESTED_RELEASE}.*", or {TURN_OFF}.'
        )
