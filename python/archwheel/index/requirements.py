"""What to ask an installer for, so that it takes one wheel and no other."""

from collections.abc import Collection, Iterator, Sequence

from packaging.version import Version

from archwheel.index.catalog import Entry
from archwheel.index.pages import file_path, page_path
from archwheel.project.stacks import find_stack, published_stack
from archwheel.runtime.fit import admits, numbers

TORCH = "torch"


def by_page(index: str, wheel: Entry, extras: Collection[str] = ()) -> list[str]:
    """An exact pin, and the one page that has it. The version must name the wheel's GPUs.

    Public registries refuse local versions, so the pin cannot name a stranger's package. As an
    extra index, the root would be asked for every dependency too, and uv stops at the 403 that S3
    gives for those.
    """
    return [f"{_name(wheel, extras)}=={wheel.version}", "--find-links", index + page_path(wheel)]


def by_address(index: str, wheel: Entry, extras: Collection[str] = ()) -> str:
    """For a lock file, and for a version that a wheel on the main index may have too."""
    return f"{_name(wheel, extras)} @ {index}{file_path(wheel)}#sha256={wheel.sha256}"


def own_torch(wheel: Entry) -> str | None:
    """The release that it was built with, else one that is known to suit it."""
    if wheel.needs.torch is None:
        return None
    stack = wheel.compiled.stack
    if stack.torch:
        return Version(stack.torch).public
    line = published_stack(numbers(stack.cuda)[0]) if stack.cuda else find_stack()
    if line and admits(wheel.needs.torch, line.torch):
        return line.torch
    return stack.min_torch if stack.torch_below and stack.min_torch != "0" else None


def torch_to_bring(wheels: Sequence[Entry]) -> Iterator[str]:
    """With no torch installed: the releases to ask for, where the installer's choice may not do."""
    for wheel in wheels:
        if release := own_torch(wheel):
            stack = wheel.compiled.stack
            other_line = numbers(stack.cuda)[:1] not in ((), find_stack().cuda[:1])
            # Such a wheel's requirements often say no more than "torch".
            if other_line or (stack.torch_below and (stack.classic_abi or stack.torch)):
                yield release


def _name(wheel: Entry, extras: Collection[str]) -> str:
    return f"{wheel.name}[{','.join(sorted(extras))}]" if extras else wheel.name
