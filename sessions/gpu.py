import argparse
import shutil
from pathlib import Path

import nox

from archwheel.arch.gpus import local_gpus
from archwheel.errors import ToolchainError
from sessions import PINNED_TORCH, ROOT, group, install, run_python


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the GPU suite on a wheel: nox -s gpu -- [--wheel FILE | --arch LIST] [--sanitize]."""
    parser = argparse.ArgumentParser(
        prog="nox -s gpu --", epilog="Other options go to pytest.", allow_abbrev=False
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--wheel", type=Path, help="test this wheel instead of building one")
    source.add_argument("--arch", default="native", help="what to build (default: native)")
    parser.add_argument("--sanitize", action="store_true", help="run compute-sanitizer as well")
    options, pytest_options = parser.parse_known_args(session.posargs)
    if options.wheel and not Path(session.invoked_from, options.wheel).is_file():
        parser.error(f"--wheel: {options.wheel} is not a file")
    machine = local_gpus()
    if not machine.gpus:
        session.warn(f"The GPU suite needs an NVIDIA GPU: {machine.absent_because}")
        raise SystemExit(ToolchainError.exit_code)

    install(session, *group("test"), PINNED_TORCH)
    if options.wheel:
        wheel = Path(session.invoked_from, options.wheel)
    else:
        folder = Path(session.create_tmp(), "wheel")
        shutil.rmtree(folder, ignore_errors=True)
        build = ["build", str(ROOT), "--arch", options.arch, "--out", str(folder)]
        run_python(session, "-m", "archwheel", *build)
        (wheel,) = folder.glob("*.whl")
    # A rebuilt wheel keeps its version, so a reused environment would keep the old code.
    install(session, "--force-reinstall", "--no-deps", str(wheel))

    installed_only = {"PYTHONPATH": ""}
    suite = ["-m", "pytest", "tests/gpu", "-n", "auto", "--maxprocesses", "8", *pytest_options]
    run_python(session, *suite, env=installed_only)
    if options.sanitize:
        run_python(session, "tests/gpu/sanitize.py", env=installed_only)
