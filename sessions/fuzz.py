import nox

from sessions import ROOT, group, install, run_python


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzz the binary readers with atheris. The argument is seconds per reader (default 60)."""
    install(session, *group("runtime"), "atheris")
    seconds = session.posargs[0] if session.posargs else "60"
    run_python(session, "-m", "tests.binary.fuzz", str(ROOT / "build" / "fuzz"), seconds)
