"""`archwheel install`."""

import argparse
import shlex
import sys
from dataclasses import replace

from archwheel.arch.gpus import LocalGpus, local_gpus
from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm
from archwheel.errors import InputError, ToolchainError
from archwheel.index.choose import images_on
from archwheel.index.fetch import fetch_catalog
from archwheel.index.install import installer_command, pick, run_installer
from archwheel.index.machine import this_machine
from archwheel.project.stacks import find_stack
from archwheel.runtime.index_url import (
    INDEX_VARIABLE,
    known_index,
    normalize_index,
    record_index,
    without_credentials,
)
from archwheel.runtime.installers import INSTALLER_NAMES, assumed_installer, find_installer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--index",
        metavar="URL",
        help=f"a URL or folder (default: {INDEX_VARIABLE}, else the last one used here)",
    )
    parser.add_argument(
        "--arch", metavar="LIST", action="append", help="the GPUs to serve, if not the local ones"
    )
    parser.add_argument("--stack", metavar="NAME", help="only this stack's wheels, such as cu128")
    parser.add_argument(
        "--installer", choices=INSTALLER_NAMES, help="default: the one that installed archwheel"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the command and stop")
    repairs = parser.add_mutually_exclusive_group()
    repairs.add_argument(
        "--replace-torch",
        action="store_true",
        help="also install the torch that the wheel was built with",
    )
    repairs.add_argument(
        "--reinstall", action="store_true", help="install the wheel even if it is there already"
    )


def run(args: argparse.Namespace) -> int:
    index = known_index() if args.index is None else normalize_index(args.index)
    if index is None:
        raise InputError(
            f"no index is known; pass --index URL or set {INDEX_VARIABLE}. To do without one, "
            "run `nox -s build -- --arch native` in archwheel's source folder"
        )
    found = local_gpus()
    machine = this_machine(_sms_to_serve(args.arch, found), found)
    if args.replace_torch:
        machine = replace(machine, torch=None)
    installer = find_installer(args.installer)
    if installer is None and not args.dry_run:
        missing = args.installer or " or ".join(INSTALLER_NAMES)
        raise ToolchainError(
            f"there is no {missing} here; `{shlex.quote(sys.executable)} -m ensurepip` installs pip"
        )

    index, entries = fetch_catalog(index)
    options = [word for each in args.arch or () for word in ("--arch", each)]
    if args.stack:
        name = find_stack(args.stack).name
        entries = [each for each in entries if each.manifest and each.manifest.stack.name == name]
        options += ["--stack", name]
    wheel = pick(index, entries, machine, options)

    _say(f"chose {wheel.filename} ({wheel.size / 1e6:.1f} MB) for {sys.prefix}")
    for sm in machine.sms:
        if any(image and image.ptx for image in images_on(wheel.compiled, sm).values()):
            _say(f"SM {sm} gets PTX, which the driver compiles on first use")
    newest = max(each.release for each in entries if each.yanked is None)
    if wheel.release < newest:
        _say(f"release {newest} has no wheel that fits")
    command = installer_command(
        installer or assumed_installer(args.installer or "pip"),
        index,
        wheel,
        machine,
        replace_torch=args.replace_torch,
        reinstall=args.reinstall,
    )
    if args.dry_run:
        print(shlex.join(command))
        return 0
    _say(shlex.join(map(without_credentials, command)))
    if other_copy := run_installer(command, wheel):
        _say(f"warning: Python finds archwheel in {other_copy} first; take that off PYTHONPATH")
    if not record_index(index):
        _say(f"could not record the index here; set {INDEX_VARIABLE} so that fixes can name it")
    print(f"installed archwheel {wheel.version}")
    return 0


def _sms_to_serve(arch: list[str] | None, found: LocalGpus) -> tuple[Sm, ...]:
    if arch:
        listed = parse_arch_list(arch)
        for note in (*listed.notes, f"serving SM {', '.join(map(str, listed.targets))}"):
            _say(note)
        return listed.targets
    if not found.gpus:
        raise ToolchainError(
            f"{found.absent_because}; to install for GPUs that are elsewhere, as in an image "
            'build, name them: --arch "8.6;12.1"'
        )
    cards = dict.fromkeys(f"{gpu.name} (SM {gpu.sm})" for gpu in found.gpus)
    for note in (*found.notes, f"found {', '.join(cards)}, driver {found.driver}"):
        _say(note)
    return found.sms


def _say(text: str) -> None:
    print(text, file=sys.stderr)
