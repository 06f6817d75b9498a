"""Requirements files, less every line that would make an installer run a build."""

import codecs
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from archwheel.binary import limits
from archwheel.errors import InputError
from archwheel.runtime.index_url import without_credentials
from archwheel.verify.names import printable
from archwheel.verify.sources.download import Link
from archwheel.verify.sources.member import Member

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_KEPT = (
    "--index-url",
    "--extra-index-url",
    "--no-index",
    "--find-links",
    "--pre",
    "--trusted-host",
)
# They choose between wheels and sources, or say nothing about what is installed.
_DROPPED = (
    "--no-binary",
    "--only-binary",
    "--prefer-binary",
    "--require-hashes",
    "--use-feature",
    "--no-build-isolation",
)
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class Requirements:
    options: list[str] = field(default_factory=list)
    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    # Lines that name source code.
    sources: list[str] = field(default_factory=list)


def read_text(path: Path) -> str:
    """PowerShell's `pip freeze >` writes UTF-16."""
    data = Member(path.name, path).read(limits.MAX_MANIFEST_BYTES)
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def as_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None


def is_source(requirement: Requirement) -> bool:
    url = requirement.url
    return url is not None and not (
        url.startswith(("http", "file:")) and Link(url).file_name.endswith(".whl")
    )


def read_requirements(path: Path) -> Requirements:
    found = Requirements()
    _read(path, found, found.wanted, set())
    return found


class _Refusal(Exception):
    pass


def _read(path: Path, found: Requirements, into: list[str], seen: set[Path]) -> None:
    seen.add(path.resolve())
    for number, line in _lines(read_text(path)):
        shown = printable(without_credentials(line))[:200]
        option = _OPTION.fullmatch(line)
        name = _OPTIONS.get(option[1], option[1]) if option else None
        value = option[2].strip("\"'") if option else ""
        try:
            if "\0" in line:
                raise _Refusal("it is not text; save the file as UTF-8")
            if name in ("--requirement", "--constraint"):
                other = _beside(path, value)
                if other is None or not other.is_file():
                    raise _Refusal("there is no such file here; correct the path, or download it")
                if other.resolve() not in seen:
                    _read(other, found, found.constraints if name == "--constraint" else into, seen)
            elif name in _KEPT:
                local = _beside(path, value) if name == "--find-links" else None
                found.options.append(
                    shlex.join(filter(None, [name, local.as_uri() if local else value]))
                )
            elif name is None and (wanted := _wheel_requirement(path, line)):
                into.append(wanted)
            elif name in (None, "--editable"):
                found.sources.append(shown)
            elif name not in _DROPPED:
                raise _Refusal("a requirements file cannot have that option; remove it")
        except _Refusal as cause:
            raise InputError(f"cannot read line {number} of {path}, {shown!r}: {cause}") from None


def _wheel_requirement(path: Path, line: str) -> str | None:
    """The line as an installer should get it, or None if it names source code."""
    text = line.partition(" --hash")[0]
    requirement = as_requirement(text)
    # A file's name is a valid project name too.
    if requirement and (requirement.url or not requirement.name.endswith(_ARCHIVES)):
        return None if is_source(requirement) else line
    place = text.partition(";")[0].strip()
    local = _beside(path, place.partition("[")[0])
    link = Link(local.as_uri() if local else place)
    if link.file_name.endswith(".whl"):
        if local is None and "://" not in place:
            raise _Refusal("there is no such wheel here; correct the path")
        return f"{link.file_name.partition('-')[0]} @ {link.url} {line.removeprefix(place)}"
    if local or "://" in place or place.endswith(_ARCHIVES):
        return None
    raise _Refusal("it is not a requirement; write it as NAME==VERSION")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    joined, first = "", 1
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = _VARIABLE.sub(lambda match: os.getenv(match[1], match[0]), line)
        line = " ".join(re.sub(r"(^|\s)#.*", "", line).split())
        first = first if joined else number
        if line.endswith("\\"):
            joined += line[:-1]
            continue
        if whole := (joined + line).strip():
            yield first, whole
        joined = ""


def _beside(path: Path, name: str) -> Path | None:
    """pip looks for some things beside the file, and for others in the current folder."""
    places = (folder / os.path.expanduser(name) for folder in (path.parent, Path()) if name)  # noqa: PTH111
    return next((each.absolute() for each in places if os.path.exists(each)), None)  # noqa: PTH110
