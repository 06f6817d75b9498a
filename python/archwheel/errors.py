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
