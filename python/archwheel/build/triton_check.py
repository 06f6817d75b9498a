"""Compiles the Triton fallback for every target with the stack's pinned Triton."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from archwheel.arch.sm import Sm, sm_table
from archwheel.build.process import run_tool
from archwheel.errors import GapError, ToolchainError
from archwheel.triton_kernels.configs import ASSEMBLER, TRITON_OPS

_PACKAGE = Path(__file__).resolve().parent.parent
# The user's own settings must not stand in for the pinned Triton's defaults.
_TRITON_SETTINGS = ("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_")


def check_triton(
    triton_path: Path,
    targets: Sequence[Sm],
    needed: Mapping[str, Sequence[Sm]],
    cache: Path,
    package: Path = _PACKAGE,
) -> dict[Sm, str]:
    """The targets on which the fallback in `package` fails, each with its reason.

    `needed` has every op of the wheel, with the SMs where it has no native kernel. A failure there
    raises GapError. `triton_path` is the folder that holds the pinned Triton, named after it.
    """
    ops = [ASSEMBLER, *(op for op in needed if op in TRITON_OPS)]
    folder = cache / f"{triton_path.name}-{_source_hash(package)}"
    gaps: dict[Sm, str] = {}
    for sm in targets:
        limit = sm_table()[sm].shared_bytes
        for op, result in _results(triton_path, package, folder, sm, ops).items():
            if isinstance(result, int) and result <= limit:
                continue
            reason = (
                result
                if isinstance(result, str)
                else f"{op} asks for {result} bytes of shared memory, and SM {sm} has {limit}"
            )
            if sm in needed.get(op, ()):
                raise GapError(
                    f"{op} has no kernel for SM {sm}, and its Triton fallback fails there: "
                    f"{reason}. Leave {sm} out of --arch or {op} out of --ops, "
                    "or try another --stack"
                )
            gaps.setdefault(sm, reason)
    return gaps


def _results(
    triton_path: Path, package: Path, folder: Path, sm: Sm, ops: Sequence[str]
) -> dict[str, int | str]:
    """For each op, its shared memory in bytes or why it fails. Compiles what `folder` lacks."""
    paths = {op: folder / f"{op}.sm{sm.number}.json" for op in ops}
    results = {op: known for op in ops if (known := _read(paths[op])) is not None}
    if missing := [op for op in ops if op not in results]:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            try:
                results |= _compile(triton_path, package, scratch, sm, missing)
            except ToolchainError as error:
                # A crash may be this machine's fault, so it is not remembered.
                crash = f"Triton's compiler crashed: {str(error).splitlines()[-1].strip()}"
                return results | dict.fromkeys(missing, crash)
            for op in missing:
                Path(scratch, op).write_text(json.dumps(results[op]))
                Path(scratch, op).replace(paths[op])
    return results


def _compile(
    triton_path: Path, package: Path, scratch: str, sm: Sm, ops: Sequence[str]
) -> dict[str, int | str]:
    unset = [f"--unset={name}" for name in os.environ if name.startswith(_TRITON_SETTINGS)]
    # -S keeps out site-packages, where a torch that cannot be imported may lie.
    python = [sys.executable, "-S", "-P", "-B", "-m", "archwheel.triton_kernels.ahead_of_time"]
    output = run_tool(
        ["env", *unset, f"TRITON_CACHE_DIR={scratch}", *python, str(sm), *ops],
        env={"PYTHONPATH": os.pathsep.join(map(str, (triton_path, package.parent)))},
    )
    return dict(json.loads(output.splitlines()[-1]))


def _read(path: Path) -> int | str | None:
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return result if isinstance(result, int | str) else None


def _source_hash(package: Path) -> str:
    sources = [*sorted(package.glob("triton_kernels/*.py")), package / "runtime/triton_probe.py"]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()[:16]
