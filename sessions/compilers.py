import nox

from sessions import FROM_SOURCE, PINNED_TORCH, group, install


@nox.session(default=False)
def compilers(session: nox.Session) -> None:
    """Trace the sample ops as GCC, clang and the aarch64 GCC compile them, from -O0 to -O3."""
    install(session, *group("test"), PINNED_TORCH)
    selection = ["--numprocesses=auto", "--maxprocesses=4", "-m", "compilers", "tests/trace"]
    session.run("python", "-m", "pytest", *selection, *session.posargs, env=FROM_SOURCE)
