import nox

from sessions import PINNED_TORCH, group, install, run_python


@nox.session(default=False)
def projects(session: nox.Session) -> None:
    """Build other projects against the whole of torch. Arguments go to pytest."""
    install(session, *group("test"), PINNED_TORCH)
    run_python(session, "-m", "pytest", "-m", "projects", "tests/foreign", *session.posargs)
