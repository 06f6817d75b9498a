import nox

from sessions import group, install, run_python


@nox.session(default=False)
def aarch64(session: nox.Session) -> None:
    """Cross-build for 12.1, then install, verify and load that wheel under qemu-user."""
    install(session, *group("runtime"), "pytest>=9", "pyyaml")
    run_python(session, "-m", "pytest", "tests/pipeline/emulated_aarch64.py", *session.posargs)
