"""An index that lives on a repository's gh-pages branch."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from archwheel.errors import InputError, ToolchainError
from archwheel.index.add import add_files

BRANCH = "gh-pages"
_REMOTE_BRANCH = f"refs/remotes/origin/{BRANCH}"
_COMMITTER = ["-c", "user.name=archwheel release", "-c", "user.email=release@archwheel.invalid"]
_LARGEST_ON_GITHUB = 100 << 20
_PUSH_ATTEMPTS = 10


def files_in(folder: Path) -> list[Path]:
    files = sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")])
    if not files:
        raise InputError(f"{folder} holds no wheel; build them into it first")
    for file in files:
        if (size := file.stat().st_size) > _LARGEST_ON_GITHUB:
            raise InputError(
                f"{file.name} is {size / 1e6:.0f} MB, and GitHub takes no file over 100 MiB into a "
                "branch; run `archwheel index add` on a folder that another host serves"
            )
    return files


def commit_folder(folder: Path, repository: Path) -> None:
    files = files_in(folder)
    commit(repository, files, lambda pages: add_files(pages, files))
    print(f"The index is on branch {BRANCH}; `git push origin {BRANCH}` publishes it.")


def commit(repository: Path, files: Sequence[Path], add: Callable[[Path], object]) -> None:
    """Makes one commit of what `add` does to the branch's files. Nothing is pushed."""
    # The remote's branch comes first: a local one may be out of date.
    start = _tip(repository, _REMOTE_BRANCH) or _tip(repository, f"refs/heads/{BRANCH}")
    if not start:
        empty = _git(repository, "hash-object", "-t", "tree", os.devnull)
        start = _git(repository, *_COMMITTER, "commit-tree", empty, "-m", "Start")
    with tempfile.TemporaryDirectory() as temporary:
        pages = Path(temporary, "pages")
        _git(repository, "worktree", "add", "--detach", str(pages), start)
        try:
            add(pages)
            _git(pages, "add", "--all", "--force")
            if _git(pages, "status", "--porcelain"):
                names = "\n".join(file.name for file in files)
                _git(pages, *_COMMITTER, "commit", "-m", "Add to the index", "-m", names)
            _git(repository, "branch", "--force", BRANCH, _git(pages, "rev-parse", "HEAD"))
        finally:
            _git(repository, "worktree", "remove", "--force", str(pages))


def push(repository: Path, files: Sequence[Path], add: Callable[[Path], object]) -> None:
    """Commits and pushes. If another job pushed first, it starts again from that job's index."""
    start = _fetch(repository)
    for attempts_left in reversed(range(_PUSH_ATTEMPTS)):
        commit(repository, files, add)
        try:
            _git(repository, "push", "origin", BRANCH)
            return
        except ToolchainError as error:
            before, start = start, _fetch(repository)
            if start == before or not attempts_left:
                advice = "Give the job `contents: write`, and run it again."
                raise ToolchainError(f"{error}\nNothing was published. {advice}") from error


def _fetch(repository: Path) -> str:
    if _git(repository, "ls-remote", "origin", f"refs/heads/{BRANCH}"):
        _git(repository, "fetch", "origin", f"+refs/heads/{BRANCH}:{_REMOTE_BRANCH}")
    return _tip(repository, _REMOTE_BRANCH)


def _tip(repository: Path, reference: str) -> str:
    return _git(repository, "for-each-ref", "--format=%(objectname)", reference)


def _git(folder: Path, *arguments: str) -> str:
    result = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise ToolchainError(f"git {' '.join(arguments)} failed: {result.stderr.strip()}")
    return result.stdout.strip()
