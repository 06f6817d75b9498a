"""Signals, closed streams, full disks and closed folders."""

import os
import resource
import signal
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "archwheel", "verify"]
# Stops itself at the first file that it has unpacked.
SIGNALLED = """
import os, sys
from archwheel.cli import main
from archwheel.verify import scan
scan.Elf = lambda _: [os.kill(os.getpid(), int(sys.argv[1])) for _ in range(2)]
sys.exit(main(["verify", sys.argv[2], "--arch", "9.0"]))
"""


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_signal_leaves_nothing_behind(their_wheel, tmp_path, number):
    result = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(int(number)), their_wheel],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (128 + number, [])


@pytest.mark.parametrize(
    ("redirection", "file", "code", "said"),
    [
        (">&- 2>&- <&-", "hopper.so", 0, ""),
        ("2>/dev/full", "hopper.so", 0, ""),
        ("2>/dev/full", "absent.so", 2, ""),
        (">/dev/full", "hopper.so", 3, "cannot write to standard output: No space"),
        ("--html /dev/full", "hopper.so", 3, "cannot write /dev/full: No space"),
    ],
)
def test_streams_that_are_closed_or_full(theirs, redirection, file, code, said):
    # The card's name makes it write a line to standard error.
    arguments = [*COMMAND, theirs / file, "--arch", "H100", "--no-ops"]
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *arguments]
    result = subprocess.run(shell, capture_output=True, text=True)
    assert result.returncode == code
    assert said in result.stderr and "Traceback" not in result.stderr


def test_temporary_folder_that_fills_up(their_wheel, tmp_path):
    result = subprocess.run(
        [*COMMAND, their_wheel],
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (3, [])
    assert f"{tmp_path} has no room" in result.stderr


@pytest.mark.parametrize("named", [".", "closed", "closed/a.whl"])
def test_folder_that_may_not_be_read(tmp_path, named, require_tool):
    (tmp_path / "closed").mkdir(mode=0)
    # root reads everything, unless it gives that right up.
    limited = (
        [require_tool("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
        if os.getuid() == 0
        else []
    )
    result = subprocess.run([*limited, *COMMAND, tmp_path / named], capture_output=True, text=True)
    assert result.returncode == 2
    assert str(tmp_path / "closed") in result.stderr and "permission denied" in result.stderr
