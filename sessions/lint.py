import nox

from sessions import FROM_SOURCE, PINNED_TORCH, ROOT, group, install
from sessions.support import update_support

_CPP_SUFFIXES = (".c", ".cpp", ".cu", ".cuh", ".h")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, import-linter and clang-format, and check the support table."""
    install(session, *group("lint"), PINNED_TORCH)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", env=FROM_SOURCE)
    sources = [
        str(path.relative_to(ROOT))
        for folder in ("csrc", "tests", "benchmarks", "examples")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in _CPP_SUFFIXES
    ]
    session.log(f"clang-format on {len(sources)} files")
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    update_support(check=True)
