import nox

from sessions import run_python
from sessions.gpu_wheel import INSTALLED_ONLY, install_wheel, wheel_parser


@nox.session
def bench(session: nox.Session) -> None:
    """Time the kernels beside their peers: nox -s bench -- [--wheel FILE | --arch LIST]."""
    parser = wheel_parser(session, "the benchmark")
    parser.add_argument("--no-fetch", action="store_true", help="download no peers")
    options, benchmark_options = parser.parse_known_args(session.posargs)
    install_wheel(session, options, "bench")
    if not options.no_fetch:
        run_python(session, "-m", "benchmarks.peers.fetch", env=INSTALLED_ONLY)
    run_python(session, "-m", "benchmarks.kernels", *benchmark_options, env=INSTALLED_ONLY)
