import nox

from archwheel.build.support import main
from sessions import ROOT, group, install, run_python


@nox.session
def support(session: nox.Session) -> None:
    """Merge evidence files from GPU runs, and write docs/support.md."""
    install(session, *group("runtime"))
    with session.chdir(session.invoked_from):
        module = ["-P", "-m", "archwheel.build.support", "--source", str(ROOT)]
        run_python(session, *module, *session.posargs)


def update_support(*, check: bool) -> None:
    if status := main(["--source", str(ROOT), *["--check"] * check]):
        raise SystemExit(status)
