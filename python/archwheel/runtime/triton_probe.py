"""Asks the assembler that Triton would use whether it knows an SM. Needs no GPU and no torch."""

import inspect
import subprocess
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import NamedTuple

from archwheel.arch.sm import Sm
from archwheel.project.stacks import find_stack
from archwheel.runtime.fixes import assembler_fix, torch_fix
from archwheel.runtime.support import Cause, Rejection

TRITON_MIN_SM = Sm(7, 5)

_EMPTY_KERNEL = ".version 6.4 .target sm_75 .address_size 64 .visible .entry probe() { ret; }"
_TIMEOUT_SECONDS = 60


class Assembler(NamedTuple):
    path: str
    version: str
    # The environment variable that replaces it.
    variable: str
    triton_version: str
    # What Triton passes as --gpu-name.
    target: str


def find_assembler(sm: Sm) -> Assembler:
    """Raises whatever an absent or broken Triton raises."""
    triton = import_module("triton")
    compiler = import_module("triton.backends.nvidia.compiler")
    # Triton has two assemblers from 3.6, and picks one by the SM.
    by_sm = bool(inspect.signature(compiler.get_ptxas).parameters)
    tool = compiler.get_ptxas(sm.number) if by_sm else compiler.get_ptxas()
    blackwell = by_sm and sm.major >= 10
    return Assembler(
        tool.path,
        tool.version,
        "TRITON_PTXAS_BLACKWELL_PATH" if blackwell else "TRITON_PTXAS_PATH",
        triton.__version__,
        compiler.sm_arch_from_capability(sm.number),
    )


@cache
def probe_triton(sm: Sm) -> Rejection | None:
    """Why the installed Triton cannot serve `sm`, or None if it can."""
    try:
        if find_spec("triton") is None:
            return _rejection("Triton is not installed", _torch_with_its_triton())
        assembler = find_assembler(sm)
        with TemporaryDirectory() as folder:
            result = subprocess.run(
                [
                    assembler.path,
                    f"--gpu-name={assembler.target}",
                    f"--output-file={folder}/probe.cubin",
                    f"--input-as-string={_EMPTY_KERNEL}",
                ],
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
    except Exception as error:  # a broken install can raise anything on import
        return broken_triton(f"{type(error).__name__}: {error}")
    if result.returncode == 0:
        return None
    return _rejection(
        f"the assembler of Triton {assembler.triton_version} (ptxas {assembler.version}) "
        f"does not know {assembler.target}",
        assembler_fix(assembler.variable, sm),
    )


def broken_triton(cause: str) -> Rejection:
    return _rejection(f"Triton is broken ({cause})", _torch_with_its_triton(reinstall=True))


def _torch_with_its_triton(*, reinstall: bool = False) -> str:
    """Never a command that names a Triton version: torch pins the one that it needs."""
    try:
        release = version("torch").partition("+")[0]
    except PackageNotFoundError:
        release = find_stack().torch
    return torch_fix(release, reinstall=reinstall)


def _rejection(reason: str, fix: str) -> Rejection:
    return Rejection("triton", Cause.NO_TRITON, reason, fix)
