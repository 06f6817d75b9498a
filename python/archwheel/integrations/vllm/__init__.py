"""The vLLM plugin's entry point. vLLM imports this in every process, so it stays light."""

import logging
import os
import re

from archwheel.errors import InputError, ToolchainError

SWITCH = "ARCHWHEEL_VLLM"
# The plugin builds on vLLM's internal classes, which any minor release may change.
TESTED_RELEASES = ("0.33", "0.34", "0.35")
TURN_OFF = f"unset {SWITCH} to use vLLM's own kernels"
# Under vLLM's name, so that its log settings apply.
LOG_NAME = "vllm.plugins.archwheel"

# The engine's other processes inherit this, so that only the first one warns.
_WARNED_ABOUT = "_ARCHWHEEL_VLLM_WARNED_ABOUT"
_ON = ("1", "true", "yes", "on")
_OFF = ("", "0", "false", "no", "off")


def register() -> None:
    """Does nothing unless ARCHWHEEL_VLLM=1. Safe to call again."""
    if not _asked_for():
        return
    _require_usable_release()
    from .setup import install

    install()


def _asked_for() -> bool:
    value = os.environ.get(SWITCH, "").strip().lower()
    if value not in _ON + _OFF:
        raise InputError(f"{SWITCH}={value!r} is not understood. Set it to 1 or 0.")
    return value in _ON


def _require_usable_release() -> None:
    from importlib.metadata import version

    installed = version("vllm")
    oldest, newest = TESTED_RELEASES[0], TESTED_RELEASES[-1]
    untested = f"archwheel's plugin is tested with vLLM {oldest} to {newest}, not {installed}"
    fix = f'Run: pip install "vllm=={newest}.*", or {TURN_OFF}.'
    if _minor(installed) < _minor(oldest):
        raise ToolchainError(f"{untested}. {fix}")
    if _minor(installed) <= _minor(newest):
        return

    from .interfaces import changes

    if changed := changes():
        raise ToolchainError(f"{untested}, which differs: {'; '.join(changed)}. {fix}")
    if os.environ.get(_WARNED_ABOUT) != installed:
        os.environ[_WARNED_ABOUT] = installed
        logging.getLogger(LOG_NAME).warning(
            "%s. The interfaces that it uses are unchanged, so it starts. If the output looks "
            "wrong, %s.",
            untested,
            TURN_OFF,
        )


def _minor(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:2]]
