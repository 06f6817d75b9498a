import nox

from sessions import run_on_checkout


@nox.session
def build(session: nox.Session) -> None:
    """Build verified wheels: nox -s build -- --arch "8.6;12.1". See -- --help for the options."""
    run_on_checkout(session, "build")
