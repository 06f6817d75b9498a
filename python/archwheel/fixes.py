"""The commands that messages print as their fix. Standard library only.

None of them asks an installer for a bare `archwheel`: on a public registry, that name may be
somebody else's.
"""

import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.index_url import INDEX_VARIABLE, known_index, without_credentials


def wheel_fix(
    sms: Iterable[Sm],
    torch_cuda: str | None = None,
    *,
    replace_torch: bool = False,
    reinstall: bool = False,
    name_arch: bool = False,
) -> str:
    """The command that brings a wheel for `sms`: from the index if one is known, else a build.

    `archwheel install` finds every local GPU by itself; `name_arch` is for GPUs that are elsewhere.
    """
    try:
        index = known_index()
    except InputError:
        index = None
    if index is None:
        return build_command(sms, torch_cuda)
    words = ["--arch", _arch_list(sms)] if name_arch else []
    words += ["--replace-torch"] * replace_torch + ["--reinstall"] * reinstall
    return install_command(index, *words)


def install_command(index: str, *words: str) -> str:
    # Messages end up in logs and bug reports, so they hold no password.
    shown = shlex.quote(index) if index == without_credentials(index) else f'"${INDEX_VARIABLE}"'
    return f"{archwheel_command()} install --index {shown} {shlex.join(words)}".rstrip()


def build_command(sms: Iterable[Sm], torch_cuda: str | None = None) -> str:
    """To be run in a checkout of the source."""
    return shlex.join(["nox", "-s", "build", "--", "--arch", _arch_list(sms)])


def archwheel_command() -> str:
    """How to start this installation: `archwheel` on PATH may belong to another environment."""
    found = shutil.which("archwheel")
    if found and Path(found).parent == Path(sysconfig.get_path("scripts")):
        return "archwheel"
    return shlex.join([sys.executable, "-m", "archwheel"])


def _arch_list(sms: Iterable[Sm]) -> str:
    return ";".join(map(str, sorted(set(sms))))
