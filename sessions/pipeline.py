"""What the workflows in .github/ run. Only `wheels` needs a container engine."""

import shutil

import nox

from archwheel.build.fetch import from_conda_forge
from archwheel.errors import ToolchainError
from sessions import ROOT, group, install, run_python

_ACTIONLINT = "actionlint=1.7.12"


def _run_step(session: nox.Session, step: str, *arguments: str) -> None:
    with session.chdir(session.invoked_from):
        run_python(session, str(ROOT / ".ci/pipeline.py"), step, *arguments)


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
    try:
        advice = "put actionlint on PATH"
        actionlint = shutil.which("actionlint") or (
            from_conda_forge("actionlint", [_ACTIONLINT], advice) / "bin/actionlint"
        )
    except ToolchainError as error:
        session.warn(str(error))
        raise SystemExit(error.exit_code) from None
    session.run(str(actionlint), external=True)
    session.run("zizmor", "--offline", "--persona=pedantic", ".github")
    session.run("shellcheck", ".ci/run")
    for cpu in ("x86_64", "aarch64"):
        _run_step(session, "wheels", "--platform", cpu, "--dry-run")
