"""How the sessions that need a GPU get their wheel."""

import argparse
import shutil
from pathlib import Path

import nox

from archwheel.arch.gpus import local_gpus
from archwheel.errors import ToolchainError
from sessions import PINNED_TORCH, ROOT, group, install, run_python

# Keeps this checkout from hiding the installed wheel.
INSTALLED_ONLY = {"PYTHONPATH": ""}


def wheel_parser(session: nox.Session, rest_goes_to: str) -> argparse.ArgumentParser:
    def existing_file(text: str) -> Path:
        path = Path(session.invoked_from, text)
        if not path.is_file():
            raise argparse.ArgumentTypeError(f"{text} is not a file")
        return path

    parser = argparse.ArgumentParser(
        prog=f"nox -s {session.name} --",
        epilog=f"Other options go to {rest_goes_to}.",
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--wheel", type=existing_file, help="use this wheel instead of building")
    source.add_argument("--arch", default="native", help="what to build (default: native)")
    return parser


def install_wheel(session: nox.Session, options: argparse.Namespace, dependencies: str) -> None:
    """Installs the pinned torch, a dependency group, and the wheel that `options` name."""
    machine = local_gpus()
    if not machine.gpus:
        session.warn(f"This session needs an NVIDIA GPU: {machine.absent_because}")
        raise SystemExit(ToolchainError.exit_code)
    install(session, *group(dependencies), PINNED_TORCH)
    wheel = options.wheel
    if wheel is None:
        folder = Path(session.create_tmp(), "wheel")
        shutil.rmtree(folder, ignore_errors=True)
        build = ["build", str(ROOT), "--arch", options.arch, "--out", str(folder)]
        run_python(session, "-m", "archwheel", *build)
        (wheel,) = folder.glob("*.whl")
    # A rebuilt wheel keeps its version, so a reused environment would keep the old code.
    install(session, "--force-reinstall", "--no-deps", str(wheel))
