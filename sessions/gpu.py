import nox

from sessions import run_python
from sessions.gpu_wheel import INSTALLED_ONLY, install_wheel, wheel_parser


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the GPU suite on a wheel: nox -s gpu -- [--wheel FILE | --arch LIST] [--sanitize]."""
    parser = wheel_parser(session, "pytest")
    parser.add_argument("--sanitize", action="store_true", help="run compute-sanitizer as well")
    options, pytest_options = parser.parse_known_args(session.posargs)
    install_wheel(session, options, "test")
    suite = ["-m", "pytest", "tests/gpu", "-n", "auto", "--maxprocesses", "8", *pytest_options]
    run_python(session, *suite, env=INSTALLED_ONLY)
    if options.sanitize:
        run_python(session, "tests/gpu/sanitize.py", env=INSTALLED_ONLY)
