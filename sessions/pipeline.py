"""What the workflows in .github/ run. Only `wheels` needs a container engine."""

import shutil

import nox

from archwheel.build.fetch import from_conda_forge
from archwheel.errors import ToolchainError
from sessions import ROOT, group, install, run_python

_LINTERS = {"actionlint": "1.7.12", "shellcheck": "0.11.0"}


def _run_step(session: nox.Session, step: str, *arguments: str) -> None:
    with session.chdir(session.invoked_from):
        run_python(session, str(ROOT / ".ci/pipeline"), step, *arguments)


def _linter(session: nox.Session, name: str) -> str:
    pins, advice = [f"{name}={_LINTERS[name]}"], f"put {name} on PATH"
    try:
        return shutil.which(name) or str(from_conda_forge(name, pins, advice) / "bin" / name)
    except ToolchainError as error:
        session.warn(str(error))
        raise SystemExit(error.exit_code) from None


@nox.session(default=False)
def matrix(session: nox.Session) -> None:
    """Print the release jobs, one for each published stack and CPU type."""
    install(session, *group("runtime"))
    _run_step(session, "matrix", *session.posargs)


@nox.session(default=False)
def wheels(session: nox.Session) -> None:
    """Build one job's wheels with cibuildwheel: -- [--stack NAME] [--platform CPU] [--dry-run]."""
    install(session, *group("pipeline"))
    _run_step(session, "wheels", *session.posargs)


@nox.session(default=False)
def collect(session: nox.Session) -> None:
    """Verify that a folder holds a whole release, and add the tools wheel and the sdist."""
    install(session, *group("runtime"))
    _run_step(session, "collect", *session.posargs)


@nox.session(default=False)
def publish(session: nox.Session) -> None:
    """Commit a folder's files to the index on the local gh-pages branch."""
    install(session, *group("runtime"))
    _run_step(session, "publish", *session.posargs)


@nox.session(default=False)
def workflows(session: nox.Session) -> None:
    """Check .github/ with actionlint and zizmor, and the configuration with cibuildwheel."""
    install(session, *group("pipeline"))
    actionlint, shellcheck = (_linter(session, name) for name in _LINTERS)
    session.run(actionlint, f"-shellcheck={shellcheck}", external=True)
    session.run("zizmor", "--offline", "--persona=pedantic", ".github")
    scripts = sorted(str(path) for path in (ROOT / ".ci").iterdir() if path.is_file())
    session.run(shellcheck, *scripts, external=True)
    for cpu in ("x86_64", "aarch64"):
        _run_step(session, "wheels", "--platform", cpu, "--dry-run")


@nox.session(default=False)
@nox.parametrize("extent", [nox.param(name, id=name) for name in ("quick", "whole")])
def rehearsal(session: nox.Session, extent: str) -> None:
    """Execute the workflows against a local git remote. `whole` has the jobs that compile."""
    install(session, *group("runtime"), "pytest>=9", "pytest-xdist", "pyyaml")
    selection = ["--numprocesses=2", f"tests/pipeline/rehearse_{extent}.py"]
    run_python(session, "-m", "pytest", *selection, *session.posargs)
