import nox

from sessions import FROM_SOURCE, PINNED_TORCH, group, install

# A file's tests share what its fixtures compile, so each file stays in one process.
_PYTEST = ["python", "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
_INSTALLER_TESTS = [
    "tests/build/test_installers.py",
    "tests/build/test_fetch.py",
    "tests/build/test_full_disk.py",
    "tests/pipeline/test_dependencies.py",
    "tests/pipeline/test_steps.py",
]


@nox.session
def tests(session: nox.Session) -> None:
    """Run the test suite, which needs no GPU. Arguments go to pytest."""
    install(session, *group("test"), PINNED_TORCH)
    session.run(*_PYTEST, "--deselect=tests/gpu", *session.posargs, env=FROM_SOURCE)


@nox.session
def installers(session: nox.Session) -> None:
    """Install from a folder, the sdist and a git URL with pip and uv; resolve for both CPUs."""
    install(session, *group("runtime"), "pytest>=9", "pytest-xdist", "pip", "nox")
    selection = ["--dist=load", "-m", "installers", *_INSTALLER_TESTS]
    session.run(*_PYTEST, *selection, *session.posargs, env=FROM_SOURCE)
