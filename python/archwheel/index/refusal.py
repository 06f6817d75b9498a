"""Why nothing in an index fits, and what would."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from packaging.utils import canonicalize_name

from archwheel.arch.sm import sm_table
from archwheel.errors import GapError, InputError
from archwheel.index.catalog import Entry
from archwheel.index.choose import Obstacle, best_wheel, choose_wheel, why_not
from archwheel.index.machine import Machine
from archwheel.index.requirements import TORCH, own_torch
from archwheel.index.roots import line_of
from archwheel.index.selection import NoCommonTorch, NothingFits
from archwheel.runtime.fit import in_words, numbers
from archwheel.runtime.fixes import (
    build_command,
    install_command,
    project_build_command,
    without_kernels,
)
from archwheel.runtime.index_url import without_credentials


def unknown_project(index: str, name: str, entries: Sequence[Entry]) -> InputError:
    names = sorted({entry.name for entry in entries})
    close = get_close_matches(name, names, n=1)
    advice = f"did you mean {close[0]}?" if close else f"name one of: {', '.join(names)}"
    return InputError(f"{without_credentials(index)} has no project {name}; {advice}")


def no_common_torch(failure: NoCommonTorch) -> GapError:
    lines = [
        f"  {wheel.name} {wheel.version} needs torch {in_words(wheel.needs.torch or '')} "
        f"with CUDA {wheel.needs.cuda}"
        for wheel in failure.wheels
        if wheel.name != TORCH
    ]
    advice = "Install them in separate environments, or build them for one torch."
    return GapError("\n".join(["no one torch suits all of these:", *lines, advice]))


def nothing_fits(
    index: str, failure: NothingFits, machine: Machine, words: Sequence[str], *, named: bool
) -> GapError:
    """`words` are the user's, to repeat in a fix. Unless `named`, it is about this installation."""
    sms = ", ".join(map(str, machine.sms))
    name = canonicalize_name(failure.wanted.name)
    what = f"wheel of {failure.wanted}" if named else "wheel"
    lines = [f"no {what} in {without_credentials(index)} fits SM {sms} on {machine.cpu}:"]
    misses = _nearest_misses(failure.wheels, machine)
    if name == TORCH and machine.torch and not misses:
        lines.append(
            f"  none is a slice of the installed torch {machine.torch.version}. To move it:"
        )
        lines.append(f"  {install_command(index, *words, '--replace-torch')}")
        return GapError("\n".join(lines))
    asked = failure.wanted.specifier or "--stack" in words
    lines += [
        f"  {each}"
        for each in misses or [f"it has no {'such wheel' if asked else 'wheel with kernels'}"]
    ]

    other = machine.torch and choose_wheel(failure.wheels, replace(machine, torch=None))
    if not named and (bare := ", ".join(map(str, without_kernels(machine.sms)))):
        lines.append(
            f"No kernel exists for SM {bare}, where the Triton and reference back ends of this "
            "installation serve. CUDA_VISIBLE_DEVICES or --arch leaves a GPU out."
        )
    elif machine.torch and other and (release := own_torch(other)):
        lines.append(f"To replace torch {machine.torch.version} with {release}:")
        lines.append(f"  {install_command(index, *words, '--replace-torch')}")
    if served := [sm for sm in machine.sms if sm in sm_table()]:
        torch = machine.torch
        cuda = torch.cuda if torch else None
        if machine.driver_cuda and (not cuda or numbers(cuda)[0] > machine.driver_cuda[0]):
            cuda = str(machine.driver_cuda[0])
        stays = str(torch.version) if torch and cuda and cuda == torch.cuda else None
        if named:
            fix = project_build_command(name, served, stays, cuda)
        else:
            fix = build_command(served, cuda, replace_torch=stays is None)
        lines += ["To build one:", f"  {fix}"]
    return GapError("\n".join(lines))


def _nearest_misses(entries: Sequence[Entry], machine: Machine) -> list[str]:
    """For each CUDA line and torch, why the wheel that came closest does not fit."""
    has_kernels = any(entry.manifest for entry in entries)
    by_line = defaultdict(list)
    for entry in entries:
        if (entry.manifest or not has_kernels) and (refusal := why_not(entry, machine)):
            by_line[line_of(entry.manifest.stack) if entry.manifest else ""].append(
                (entry, refusal)
            )
    lines = []
    for line, refused in sorted(by_line.items(), reverse=True):
        furthest = max(refusal.obstacle for _, refusal in refused)
        if furthest == Obstacle.GPU:
            slices = sorted({wheel.root[len(line) + 1 :] or "fat" for wheel, _ in refused})
            lines.append(f"{line} has {', '.join(slices)}, and none has code for every GPU")
            continue
        tied = [(wheel, refusal) for wheel, refusal in refused if refusal.obstacle == furthest]
        nearest = best_wheel((wheel for wheel, _ in tied), machine.sms)
        lines += [
            f"{wheel.version} {refusal.reason}" for wheel, refusal in tied if wheel is nearest
        ]
    return lines
