"""`archwheel install`."""

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwheel.arch.gpus import LocalGpus, local_gpus
from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm
from archwheel.errors import InputError, ToolchainError
from archwheel.index import refusal
from archwheel.index.catalog import PROJECT, Entry
from archwheel.index.choose import gets_ptx
from archwheel.index.fetch import fetch_catalog
from archwheel.index.install import installer_commands, lock_words, run_installer, torch_words
from archwheel.index.machine import Machine, this_machine
from archwheel.index.selection import NoCommonTorch, NothingFits, Request, Selection, select
from archwheel.project.stacks import find_stack
from archwheel.runtime.fixes import archwheel_command
from archwheel.runtime.index_url import (
    INDEX_VARIABLE,
    known_index,
    normalize_index,
    record_index,
    without_credentials,
)
from archwheel.runtime.installers import (
    INSTALLER_NAMES,
    assumed_installer,
    find_installer,
    uv_lock_file,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        metavar="NAME",
        nargs="*",
        help="a project, or a requirement such as 'vllm<0.18' (default: archwheel)",
    )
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
    wanted = [_requirement(name) for name in args.names or [PROJECT]]
    first = canonicalize_name(wanted[0].name)
    index = known_index(first) if args.index is None else normalize_index(args.index)
    if index is None:
        build = (
            "`archwheel build . --arch native`" if args.names else "`nox -s build -- --arch native`"
        )
        raise InputError(
            f"no index is known; pass --index URL or set {INDEX_VARIABLE}. To do without one, "
            f"run {build} in {first}'s source folder"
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
    selection = _select(index, entries, wanted, machine, args)
    for wheel in selection.wheels:
        _say(*_remarks(wheel, entries, machine))
    for needed in dict.fromkeys(selection.passed_over):
        _say(f"no wheel of {needed} here fits, so it is left to the installer's default index")
    commands = installer_commands(
        installer or assumed_installer(args.installer or "pip"),
        index,
        selection,
        machine.torch,
        replace_torch=args.replace_torch,
        reinstall=args.reinstall,
    )
    warnings = list(_lock_warning(index, selection, machine, args.replace_torch))
    if args.dry_run:
        _say(*warnings)
        print(" && ".join(map(shlex.join, commands)))
        return 0
    _say(*(shlex.join(map(without_credentials, command)) for command in commands))
    _say(*(f"warning: {each}" for each in run_installer(commands, selection.wheels)), *warnings)
    if not all(record_index(index, name) for name in ["", *(w.name for w in selection.wheels)]):
        _say(f"could not record the index here; set {INDEX_VARIABLE} so that fixes can name it")
    for wheel in selection.wheels:
        print(f"installed {wheel.name} {wheel.version}")
    return 0


def _requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url or requirement.marker:
        raise InputError(
            f"{without_credentials(text)!r} is not a project's name; give one such as vllm or "
            "'vllm==0.17.0', and the index's address after --index"
        )
    return requirement


def _select(
    index: str,
    entries: Sequence[Entry],
    wanted: Sequence[Requirement],
    machine: Machine,
    args: argparse.Namespace,
) -> Selection:
    names = {entry.name for entry in entries}
    for each in wanted:
        if names and canonicalize_name(each.name) not in names:
            raise refusal.unknown_project(index, canonicalize_name(each.name), entries)
    words = [*args.names, *(word for each in args.arch or () for word in ("--arch", each))]
    stack = args.stack
    if stack:
        # Other projects' wheels come from toolkits that are no stack of ours.
        if not any(entry.manifest and entry.manifest.stack.name == stack for entry in entries):
            stack = find_stack(stack).name
        words += ["--stack", stack]
    try:
        return select(entries, Request(wanted, machine, stack, pure=bool(args.names)))
    except NothingFits as failure:
        raise refusal.nothing_fits(index, failure, machine, words, named=bool(args.names)) from None
    except NoCommonTorch as failure:
        raise refusal.no_common_torch(failure) from None


def _remarks(wheel: Entry, entries: Sequence[Entry], machine: Machine) -> Iterator[str]:
    yield f"chose {wheel.filename} ({wheel.size / 1e6:.1f} MB) for {sys.prefix}"
    doctor = f"{archwheel_command()} doctor {wheel.name}"
    for sm in machine.sms:
        if gets_ptx(wheel, sm):
            yield f"SM {sm} gets PTX, which the driver compiles on first use"
        if wheel.verdicts.get(sm, "runs") != "runs":
            yield f"its verdict on SM {sm} is {wheel.verdicts[sm]}; `{doctor} --arch {sm}` says why"
    is_snapshot = machine.torch is not None and machine.torch.version.is_prerelease
    stack = wheel.manifest and wheel.manifest.stack
    if stack and stack.classic_abi and (is_snapshot or not stack.torch_below):
        yield (
            "it uses torch's C++ ABI, and may have been built with another torch than this one; "
            f"`{doctor}` shows whether it loads"
        )
    newest = max(e.release for e in entries if e.name == wheel.name and e.yanked is None)
    if wheel.release < newest:
        yield f"release {newest} of {wheel.name} has no wheel that fits the request"


def _lock_warning(
    index: str, selection: Selection, machine: Machine, replace_torch: bool
) -> Iterator[str]:
    lock = uv_lock_file()
    locked = lock.read_text("utf-8", "replace") if lock else ""
    if lock and not all(wheel.sha256 in locked for wheel in selection.wheels):
        words = lock_words(index, selection, torch_words(selection, machine.torch, replace_torch))
        yield (
            f"warning: this environment follows {lock}, so `uv run` and `uv sync` will undo this. "
            f"To keep it, run this in that project:\n  {shlex.join(words)}"
        )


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


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
