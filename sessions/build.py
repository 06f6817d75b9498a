import nox

from sessions import ROOT, group, install, run_python


@nox.session
def build(session: nox.Session) -> None:
    """Build verified wheels: nox -s build -- --arch "8.6;12.1". See --help for the options."""
    install(session, *group("runtime"))
    # Paths among the arguments are relative to where the user stands.
    with session.chdir(session.invoked_from):
        run_python(session, "-m", "archwheel", "build", str(ROOT), *session.posargs)
