import nox

from sessions import FROM_SOURCE, PINNED_TORCH, group, install


@nox.session
def tests(session: nox.Session) -> None:
    """Run the test suite, which needs no GPU. Arguments go to pytest."""
    install(session, *group("test"), PINNED_TORCH)
    session.run("python", "-m", "pytest", *session.posargs, env=FROM_SOURCE)
