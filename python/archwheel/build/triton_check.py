"""Compiles a project's Triton fallbacks for every target with the stack's pinned Triton."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from archwheel.arch.sm import Sm, sm_table
from archwheel.build.plan import Plan
from archwheel.build.process import run_tool, say, step
from archwheel.build.toolchain import pinned_triton
from archwheel.cache import cache_folder
from archwheel.errors import GapError, InputError, ToolchainError
from archwheel.project.model import Project

# Asked like an op, but only whether Triton's assembler knows the SM.
_ASSEMBLER = "assembler"
# The user's own settings must not stand in for the pinned Triton's defaults.
_TRITON_SETTINGS = ("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_")


@contextmanager
def checking_triton(plan: Plan, project: Project) -> Iterator[Callable[[], dict[Sm, str]]]:
    """Checks beside the compile. Yields a function that waits for the gaps."""
    if project.triton_check is None:
        yield dict
        return
    version = plan.stack.triton
    triton, storage = pinned_triton(version), cache_folder() / "triton"
    needed = {each.op.name: each.fallback for each in plan.whole.ops}
    pool = ThreadPoolExecutor(max_workers=1)
    checks = [
        pool.submit(check_triton, triton, [sm], needed, storage, project)
        for sm in plan.whole.arch.targets
    ]

    @cache
    def gaps() -> dict[Sm, str]:
        with step(f"Checking each target with Triton {version}"):
            found = {sm: why for check in checks for sm, why in check.result().items()}
        for sm, why in found.items():
            say(f"  warning: Triton {version} cannot serve {sm}; no CUDA op needs it there ({why})")
        return found

    try:
        if any(needed.values()):
            gaps()  # It may fail the build, so it goes first.
        yield gaps
    finally:
        pool.shutdown(cancel_futures=True)


def check_triton(
    triton_path: Path,
    targets: Sequence[Sm],
    needed: Mapping[str, Sequence[Sm]],
    storage: Path,
    project: Project,
) -> dict[Sm, str]:
    """The targets on which the project's Triton kernels fail, each with its reason.

    `needed` has every op of the wheel, with the SMs where it has no native kernel. A failure there
    raises GapError. `triton_path` is the folder that holds the pinned Triton, named after it.
    """
    ops = [_ASSEMBLER, *(op for op in needed if project.ops[op].triton)]
    folder = storage / f"{triton_path.name}-{_source_hash(project)}"
    gaps: dict[Sm, str] = {}
    for sm in targets:
        limit = sm_table()[sm].shared_bytes
        for op, result in _results(triton_path, project, folder, sm, ops).items():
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
    triton_path: Path, project: Project, folder: Path, sm: Sm, ops: Sequence[str]
) -> dict[str, int | str]:
    """For each op, its shared memory in bytes or why it fails. Compiles what `folder` lacks."""
    paths = {op: folder / f"{op}.sm{sm.number}.json" for op in ops}
    results = {op: known for op in ops if (known := _read(paths[op])) is not None}
    if missing := [op for op in ops if op not in results]:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            try:
                results |= _compile(triton_path, project, scratch, sm, missing)
            except ToolchainError as error:
                # A crash may be this machine's fault, so it is not remembered.
                crash = f"Triton's compiler crashed: {str(error).splitlines()[-1].strip()}"
                return results | dict.fromkeys(missing, crash)
            for op in missing:
                Path(scratch, op).write_text(json.dumps(results[op]))
                Path(scratch, op).replace(paths[op])
    return results


def _compile(
    triton_path: Path, project: Project, scratch: str, sm: Sm, ops: Sequence[str]
) -> dict[str, int | str]:
    unset = [f"--unset={name}" for name in os.environ if name.startswith(_TRITON_SETTINGS)]
    # -S keeps out site-packages, where a torch that cannot be imported may lie.
    python = [sys.executable, "-S", "-P", "-B", "-m", str(project.triton_check)]
    output = run_tool(
        ["env", *unset, f"TRITON_CACHE_DIR={scratch}", *python, str(sm), *ops],
        env={"PYTHONPATH": os.pathsep.join(map(str, (triton_path, project.site)))},
    )
    return dict(json.loads(output.splitlines()[-1]))


def _read(path: Path) -> int | str | None:
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return result if isinstance(result, int | str) else None


def _source_hash(project: Project) -> str:
    """Of the check's module and of those beside it."""
    module = project.module_file(str(project.triton_check))
    if module is None:
        raise InputError(
            f"triton_check is {project.triton_check}, which is no module of {project.package}"
        )
    sources = sorted(module.parent.glob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()[:16]
