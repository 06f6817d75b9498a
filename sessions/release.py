import nox

from sessions import run_on_checkout


@nox.session
def release(session: nox.Session) -> None:
    """Build the fat wheel, every slice, the tools wheel and the sdist, verified, as an index."""
    run_on_checkout(session, "release")
