import nox

from sessions import FROM_SOURCE, group, install


@nox.session
def old_triton(session: nox.Session) -> None:
    """Check doctor's verdict on SM 12.1 against the real Triton 3.5.1 and 3.6.0."""
    install(session, *group("runtime"), "pytest>=9", "pip")
    pytest = ["python", "-m", "pytest", "tests/doctor/real_tritons.py"]
    session.run(*pytest, *session.posargs, env=FROM_SOURCE)
