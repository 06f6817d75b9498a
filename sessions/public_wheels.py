import os

import nox

from sessions import FROM_SOURCE, PINNED_TORCH, ROOT, group, install, run_python

_FOLDER = os.environ.get("ARCHWHEEL_PUBLIC_WHEELS") or str(ROOT / "build" / "public-wheels")
_BENCHMARK_WHEEL = "vllm==0.17.0"


@nox.session(default=False)
def public_wheels(session: nox.Session) -> None:
    """Check the verifier on published wheels, with 35 GB of disk. Arguments go to pytest."""
    install(session, *group("test"), PINNED_TORCH)
    settings = {**FROM_SOURCE, "ARCHWHEEL_PUBLIC_WHEELS": _FOLDER}
    session.run("python", "-m", "pytest", "tests/public", *session.posargs, env=settings)


@nox.session(default=False)
def verify_speed(session: nox.Session) -> None:
    """Time verify beside unzip and cuobjdump, on vllm 0.17.0 or on the wheels named."""
    install(session, *group("runtime"), "nvidia-cuda-cuobjdump", "pip")
    wheels = [argument for argument in session.posargs if argument.endswith(".whl")]
    arguments = list(session.posargs)
    if not wheels:
        platform = "manylinux_2_31_x86_64"
        options = ["--no-deps", "--only-binary=:all:", "--platform", platform, "--dest", _FOLDER]
        session.run("python", "-m", "pip", "download", "--quiet", *options, _BENCHMARK_WHEEL)
        arguments.append(f"{_FOLDER}/vllm-0.17.0-cp38-abi3-{platform}.whl")
    run_python(session, "benchmarks/verify_speed.py", *arguments)
