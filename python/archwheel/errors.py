"""Failures that end a command with a message and an exit code, never a traceback."""


class ArchwheelError(Exception):
    """The message names the cause and the fix."""

    exit_code: int


class GapError(ArchwheelError):
    """A check ran and found a gap."""

    exit_code = 1


class InputError(ArchwheelError, ValueError):
    """Bad input or usage."""

    exit_code = 2


class ToolchainError(ArchwheelError):
    """The toolchain or the environment failed."""

    exit_code = 3


def is_disk_full(output: str) -> bool:
    """Whether that is why a program failed, by what it printed."""
    return "No space left on device" in output or "Disk quota exceeded" in output


def download_advice(output: str) -> str:
    """The fix for an installer that failed with this output."""
    if is_disk_full(output):
        return "The disk is full. Free some space, then run it again."
    return "Check the connection and the package index settings, then run it again."
