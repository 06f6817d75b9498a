"""From chosen wheels to an installer's commands, and running them."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archwheel.errors import GapError, ToolchainError
from archwheel.index.catalog import Entry
from archwheel.index.choose import torch_gap
from archwheel.index.machine import InstalledTorch, installed_torch
from archwheel.index.requirements import TORCH, by_address, by_page, own_torch
from archwheel.index.selection import Selection
from archwheel.runtime.fixes import torch_pin
from archwheel.runtime.index_url import without_credentials
from archwheel.runtime.installers import Installer

# Finds a distribution and its packages as a new process would, without running any of them.
_LOCATE = """
import importlib.metadata, importlib.util, json, pathlib, sys
found = importlib.metadata.distribution(sys.argv[1])
packages = [f for f in found.files or () if f.parts[1:] == ("__init__.py",)]
specs = [(f, importlib.util.find_spec(f.parts[0])) for f in packages if f.parts[0].isidentifier()]
others = [s.origin for f, s in specs if s and s.origin and not f.locate().samefile(s.origin)]
place = pathlib.Path(others[0]).parent if others else found.locate_file("")
print(json.dumps([str(place), None if others else found.version]))
"""


def torch_words(selection: Selection, kept: InstalledTorch | None, replace: bool) -> list[str]:
    """Holds torch where it is, or brings the one that the wheels need."""
    wheels = selection.wheels
    if any(wheel.name == TORCH for wheel in wheels):
        return []
    if kept:
        return [f"torch=={kept.version}"]
    release = selection.torch or (replace and next(filter(None, map(own_torch, wheels)), None))
    return [torch_pin(release)] if release else []


def installer_commands(
    installer: Installer,
    index: str,
    selection: Selection,
    kept: InstalledTorch | None,
    *,
    replace_torch: bool = False,
    reinstall: bool = False,
) -> list[list[str]]:
    """One command, or one for the dependencies and one that forces the wheels in."""
    torch = torch_words(selection, kept, replace_torch)
    reads_pages = not installer.refuses_html_pages()
    each_wheel = [
        by_page(index, each.wheel, each.extras)
        if each.wheel.label and reads_pages
        else [by_address(index, each.wheel, each.extras)]
        for each in selection.choices
    ]
    pins = [words[0] for words in each_wheel]
    pages = [word for words in each_wheel for word in words[1:]]
    if not reinstall and not any(_needs_force(wheel, kept) for wheel in selection.wheels):
        return [[*installer.install, *pins, *torch, *pages]]
    names = [wheel.name for wheel in selection.wheels]
    needed = [
        str(requirement)
        for choice in selection.choices
        for requirement in choice.requirements
        if canonicalize_name(requirement.name) not in (*names, kept and TORCH)
    ]
    # A slice of torch goes in last, so until then the installed one is held.
    torch = torch or ([f"torch=={kept.version}"] if kept else [])
    first = [[*installer.install, *dict.fromkeys(needed), *torch]] if needed else []
    return [*first, [*installer.install, *installer.force(names), *pins, *pages]]


def lock_words(index: str, selection: Selection, torch: Sequence[str]) -> list[str]:
    """The command that puts the same wheels in a uv project's lock file."""
    shown = without_credentials(index)
    wheels = [by_address(shown, each.wheel, each.extras) for each in selection.choices]
    needs_torch = any(wheel.needs.torch is not None for wheel in selection.wheels)
    return ["uv", "add", *wheels, *(torch if needs_torch else ())]


def _needs_force(wheel: Entry, torch: InstalledTorch | None) -> bool:
    # To an installer, a vendor's torch 2.11.0a0 is older than 2.11.
    if torch and not SpecifierSet(wheel.needs.torch or "").contains(torch.version, True):
        return True
    if wheel.label is not None:
        return False
    # pip takes any installed wheel of the same version for this one.
    installed = next(iter(metadata.distributions(name=wheel.name)), None)
    return (
        installed is not None
        and installed.version == str(wheel.version)
        and wheel.sha256 not in (installed.read_text("direct_url.json") or "")
    )


def run_installer(commands: Sequence[Sequence[str]], wheels: Sequence[Entry]) -> list[str]:
    """May replace the package that is running, so nothing may be imported or read from it after.

    Returns warnings.
    """
    for command in commands:
        if status := subprocess.run(command, check=False).returncode:
            shown = shlex.join(map(without_credentials, command))
            raise ToolchainError(f"the installer failed with status {status} (see above): {shown}")
    return [warning for wheel in wheels for warning in _check(wheel)]


def _check(wheel: Entry) -> Iterator[str]:
    place, version = _locate(wheel.name)
    if version != str(wheel.version):
        if _locate(wheel.name, "-E")[1] != str(wheel.version):
            raise ToolchainError(
                f"the installer succeeded, but Python finds {wheel.name} in {place}, which is not "
                f"{wheel.version}; check where the installer's settings send it, or add --reinstall"
            )
        yield f"Python finds {wheel.name} in {place} first; take that off PYTHONPATH"
    torch = installed_torch()
    if gap := torch and wheel.manifest and torch_gap(wheel.manifest, torch):
        raise GapError(
            f"{wheel.name} {wheel.version} is installed, but it {gap}; run this again with "
            "--replace-torch, or install such a torch from PyTorch's own index"
        )


def _locate(name: str, *flags: str) -> tuple[str, str | None]:
    command = [sys.executable, *flags, "-P", "-c", _LOCATE, name]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode:
        return "no folder", None
    place, version = json.loads(result.stdout.splitlines()[-1])
    return place, version
