"""From an index and a machine to one installer command, and running it."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from archwheel.arch.sm import sm_table
from archwheel.errors import GapError, ToolchainError
from archwheel.formats.manifest import MANIFEST_PATH
from archwheel.index.catalog import PROJECT, Entry
from archwheel.index.choose import Obstacle, best_wheel, choose_wheel, torch_gap, why_not
from archwheel.index.machine import Machine, installed_torch
from archwheel.index.requirements import requirements
from archwheel.runtime.fixes import build_command, install_command, without_kernels
from archwheel.runtime.index_url import without_credentials
from archwheel.runtime.installers import Installer

# Finds the package as a new process would, without running any of it.
_LOCATE = f"""
import importlib.util, json, pathlib
package = pathlib.Path(importlib.util.find_spec({PROJECT!r}).origin).parent
manifest = package.parent / {MANIFEST_PATH!r}
version = json.loads(manifest.read_bytes())["version"] if manifest.exists() else None
print(json.dumps([str(package), version]))
"""


def pick(index: str, entries: Sequence[Entry], machine: Machine, options: Sequence[str]) -> Entry:
    """The wheel for `machine`, else an error with the fix. `options` are repeated in that fix."""
    if wheel := choose_wheel(entries, machine):
        return wheel
    sms = ", ".join(map(str, machine.sms))
    lines = [f"no wheel in {without_credentials(index)} fits SM {sms} on {machine.cpu}:"]
    lines += [f"  {line}" for line in _nearest_misses(entries, machine)]
    if bare := ", ".join(map(str, without_kernels(machine.sms))):
        lines.append(
            f"No kernel exists for SM {bare}, where the Triton and reference back ends of this "
            "installation serve. CUDA_VISIBLE_DEVICES or --arch leaves a GPU out."
        )
    elif machine.torch and (other := choose_wheel(entries, replace(machine, torch=None))):
        lines.append(f"To replace torch {machine.torch.version} with {other.compiled.stack.torch}:")
        lines.append(f"  {install_command(index, *options, '--replace-torch')}")
    if served := [sm for sm in machine.sms if sm in sm_table()]:
        cuda = machine.torch.cuda if machine.torch else None
        if machine.driver_cuda and (not cuda or Version(cuda).major > machine.driver_cuda[0]):
            cuda = str(machine.driver_cuda[0])
        other_torch = machine.torch is None or cuda is None or cuda != machine.torch.cuda
        lines += ["To build one:", f"  {build_command(served, cuda, replace_torch=other_torch)}"]
    raise GapError("\n".join(lines))


def _nearest_misses(entries: Sequence[Entry], machine: Machine) -> list[str]:
    """For each CUDA line, why the wheel that came closest does not fit."""
    refusals = {
        e.filename: refusal for e in entries if e.manifest and (refusal := why_not(e, machine))
    }
    wheels = [entry for entry in entries if entry.filename in refusals]
    lines = []
    for line in sorted({wheel.compiled.stack.name for wheel in wheels}, reverse=True):
        in_line = [wheel for wheel in wheels if wheel.compiled.stack.name == line]
        furthest = max(refusals[wheel.filename].obstacle for wheel in in_line)
        if furthest == Obstacle.GPU:
            slices = sorted({str(wheel.version.local).partition(".")[2] for wheel in in_line})
            lines.append(f"{line} has {', '.join(slices)}, and none has code for every GPU")
            continue
        tied = [wheel for wheel in in_line if refusals[wheel.filename].obstacle == furthest]
        if nearest := best_wheel(tied, machine.sms):
            lines.append(f"{nearest.version} {refusals[nearest.filename].reason}")
    return lines or ["it has no wheel with kernels"]


def installer_command(
    installer: Installer,
    index: str,
    wheel: Entry,
    machine: Machine,
    *,
    replace_torch: bool = False,
    reinstall: bool = False,
) -> list[str]:
    wanted = requirements(wheel, machine.torch, replace_torch=replace_torch)
    if reinstall:
        wanted = [*installer.reinstall(PROJECT), wanted[0]]
    return [*installer.install, *wanted, "--extra-index-url", f"{index}{wheel.root}/"]


def run_installer(command: Sequence[str], wheel: Entry) -> str | None:
    """Replaces the package that is running, so nothing may be imported or read from it after.

    Returns the folder of a copy on PYTHONPATH that hides the new wheel, if there is one.
    """
    if status := subprocess.run(command, check=False).returncode:
        shown = shlex.join(map(without_credentials, command))
        raise ToolchainError(f"the installer failed with status {status} (see above): {shown}")
    place, version = _locate()
    hidden = version != str(wheel.version)
    if hidden and _locate("-E")[1] != str(wheel.version):
        raise ToolchainError(
            f"the installer succeeded, but Python finds archwheel in {place}, which is not "
            f"{wheel.version}; check where the installer's settings send it, or add --reinstall"
        )
    torch = installed_torch()
    if gap := torch and torch_gap(wheel.compiled, torch):
        raise GapError(
            f"{wheel.version} is installed, but it {gap}; run this again with --replace-torch, or "
            "install such a torch from PyTorch's own index"
        )
    return place if hidden else None


def _locate(*flags: str) -> tuple[str, str | None]:
    command = [sys.executable, *flags, "-P", "-c", _LOCATE]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode:
        return "no folder", None
    place, version = json.loads(result.stdout.splitlines()[-1])
    return place, version
