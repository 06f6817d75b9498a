"""From what the user names as SOURCE to a copy of the project that a build may write in."""

import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from archwheel.build.foreign.lookup import find_sdist
from archwheel.build.foreign.sdist import unpack_sdist
from archwheel.build.process import run_tool, say, step
from archwheel.errors import InputError
from archwheel.verify.sources.download import Link, download
from archwheel.verify.sources.resolve import known_logins

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|zip)$", re.IGNORECASE)
_ADDRESS = re.compile(r"(git\+)?(https?|file|ssh)://")
# An earlier build's objects would be taken as up to date, whichever GPUs they are for.
_PRODUCT = re.compile(
    r"(^|/)(build/(temp|lib|bdist)([.-][^/]*)?|_skbuild|__pycache__|\.[nt]ox|[^/]*\.cpython-[^/]*\.so)$"
)
_PRODUCT_MARKS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
_PARENT_FOLDER = re.compile(r"""\.\./|["']\.\.["']|\.parent\.parent|\.parents\[|\bpardir\b""")
_SIBLING = re.compile(rf"""(?:{_PARENT_FOLDER.pattern})(?:\d\])?[\s,/"']*(\w[\w.-]*)""")


@dataclass(frozen=True)
class Source:
    name: str  # safe in a file name
    path: Path | None = None  # a folder or an archive
    address: str | None = None
    requirement: str | None = None

    @property
    def folder(self) -> Path | None:
        return self.path if self.path and self.path.is_dir() else None


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _PROJECT_FILES)  # noqa: PTH113


def looks_like_source(word: str) -> bool:
    """Rather than like the last word of an arch list. A bare name could be either."""
    return bool(re.search(r"[/<>]|[=~!]=", word) or _ARCHIVE.search(word)) or is_project(Path(word))


def read_source(text: str) -> Source:
    """Decides what kind of source the text names, and fetches nothing."""
    text = text.strip()
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib raises for an unknown user
    if text.lower().endswith(".whl"):
        raise InputError(f"{text} is built already; to cut it to your GPUs, use `archwheel slice`")
    if _ADDRESS.match(text):
        return Source(_safe(Path(urlsplit(text).path).name), address=text)
    if text and os.path.exists(path):  # noqa: PTH110 - pathlib raises for a very long name
        return _local_source(path.resolve())
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or (not requirement.url and _ARCHIVE.search(text)):
        raise InputError(
            f"there is no folder or file {text!r}; name a project's folder, its sdist, "
            "or a requirement such as torchsort==0.1.10"
        )
    if requirement.url:
        return Source(_safe(requirement.name), address=requirement.url)
    return Source(_safe(requirement.name), requirement=f"{requirement.name}{requirement.specifier}")


def _local_source(path: Path) -> Source:
    if path.name in _PROJECT_FILES:
        path = path.parent
    if path.is_dir() and not is_project(path):
        inside = [each.name for each in sorted(path.iterdir()) if is_project(each)]
        fix = f"did you mean {path / inside[0]}?" if inside else "name the folder that has one"
        raise InputError(f"{path} has no pyproject.toml or setup.py; {fix}")
    return Source(_safe(path.name), path=path)


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", _ARCHIVE.sub("", name)).strip(".-")[:60] or "project"


def copy_source(source: Source, destination: Path, without: Collection[Path] = ()) -> Path:
    """Fills `destination`, and returns the project's root in it."""
    if source.folder:
        top, unrelated = _surroundings(source.folder)
        with step(f"Copying {top}"):
            _copy_folder(top, destination, {*without, *unrelated, destination})
        return destination / source.folder.relative_to(top)
    destination.mkdir()
    settings = parse_qs(urlsplit(source.address or "").fragment)
    if source.path:
        unpack_sdist(source.path, destination)
    elif source.address and source.address.startswith("git+"):
        _clone(source.address.removeprefix("git+"), destination)
    else:
        if source.requirement:
            say(f"Looking {source.requirement} up in the package index")
        link = Link(source.address) if source.address else find_sdist(str(source.requirement))
        unpack_sdist(download(link, known_logins()), destination)
    entries = list(destination.iterdir())
    root = entries[0] if len(entries) == 1 and entries[0].is_dir() else destination
    root = (root / settings.get("subdirectory", [""])[0]).resolve()
    if not root.is_relative_to(destination) or not is_project(root):
        raise InputError(
            f"{source.name} has no pyproject.toml or setup.py at its top; name an sdist"
        )
    return root


def _surroundings(root: Path) -> tuple[Path, list[Path]]:
    """The folder to copy, and what to leave out of it. A project may reach above itself."""
    scripts = [root / name for name in (*_PROJECT_FILES, "CMakeLists.txt")]
    text = "".join(each.read_text("utf-8", "replace") for each in scripts if each.is_file())
    if not _PARENT_FOLDER.search(text):
        return root, []
    for folder in [root, *root.parents]:
        if (folder / ".git").exists() and folder != Path.home():
            return folder, []
    named = {root.name, *_SIBLING.findall(text)}
    return root.parent, [each for each in root.parent.iterdir() if each.name not in named]


def _copy_folder(top: Path, destination: Path, without: Collection[Path]) -> None:
    def left_out(path: Path) -> bool:
        if path in without or _PRODUCT.search(path.relative_to(top).as_posix()):
            return True
        return path.is_dir() and any((path / mark).exists() for mark in _PRODUCT_MARKS)

    def copy(folder: Path) -> None:
        (destination / folder.relative_to(top)).mkdir()
        for path in (each for each in folder.iterdir() if not left_out(each)):
            target = destination / path.relative_to(top)
            real = Path(os.path.realpath(path))
            if path.is_symlink() and real.is_relative_to(top):
                target.symlink_to(os.path.relpath(real, folder))  # So writes stay in the copy.
            elif path.is_file():
                shutil.copy2(path, target)
                target.chmod(target.stat().st_mode | 0o200)
            elif path.is_symlink():
                target.symlink_to(real)
            elif path.is_dir():
                copy(path)

    try:
        copy(top)
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}; correct its permissions") from error


def _clone(address: str, destination: Path) -> None:
    parts = urlsplit(address)
    path, _, revision = parts.path.partition("@")
    repository = f"{parts.scheme}://{parts.netloc}{path}"
    if revision.startswith("-"):
        raise InputError(f"{revision!r} is not a git revision; name a branch, a tag or a commit")
    with step(f"Cloning {parts.hostname or ''}{path}"):
        run_tool(["git", "clone", "--quiet", "--", repository, destination])
        if revision:
            run_tool(["git", "checkout", "--quiet", revision, "--"], cwd=destination)
        run_tool(["git", "submodule", "update", "--init", "--recursive"], cwd=destination)
