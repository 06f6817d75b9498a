"""Finds what each local GPU can load, and has one worker for each GPU check it."""

import json
import os
import platform
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version

import torch

from archwheel import __version__
from archwheel.arch.gpus import local_gpus
from archwheel.arch.sm import Sm
from archwheel.errors import ToolchainError
from archwheel.ops import loader
from archwheel.ops.dispatcher import loadable_variants
from archwheel.project.table import kernel_table
from archwheel.runtime.choice import choose
from archwheel.runtime.support import Cause
from archwheel.selftest.report import GpuReport, Report, Result
from archwheel.triton_kernels.configs import TRITON_OPS

# Far above a normal run, which Triton's first compiles dominate.
_HANG_SECONDS = 180
_PENDING = "pending"


def run_selftest(*, speed: bool = False) -> Report:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available:
        cause = "".join(f" ({each.message})" for each in caught[:1])
        raise ToolchainError(
            f"selftest needs an NVIDIA GPU, and torch {torch.__version__} sees none{cause}; "
            "`archwheel doctor` says why, and `archwheel verify` checks a wheel without one"
        )
    try:
        plans = [_plan(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        raise ToolchainError(f"CUDA did not start ({error}); run `archwheel doctor`") from error
    with ThreadPoolExecutor(len(plans)) as pool:
        gpus = list(pool.map(lambda plan: _run(plan, speed), plans))
    return Report(_versions(), loader.setup().manifest, gpus)


def _plan(index: int) -> GpuReport:
    setup = loader.setup()
    device = torch.device("cuda", index)
    sm = Sm(*torch.cuda.get_device_capability(device))
    results = []
    for op in kernel_table():
        variants = loadable_variants(op, device)
        results += [Result(op, f"cuda:{each.variant}", _PENDING, each.image) for each in variants]
        if not variants:
            rejection = choose(op, sm, setup, forced="cuda").rejected[0]
            left_out = setup.manifest is not None and op not in setup.manifest.ops
            status = "unavailable" if left_out or rejection.cause is Cause.NO_KERNEL else "missing"
            results.append(Result(op, "cuda", status, detail=str(rejection)))
        if op in TRITON_OPS:
            triton = choose(op, sm, setup, forced="triton")
            detail = "" if triton.backend else str(triton.rejected[1])
            results.append(
                Result(op, "triton", "unavailable" if detail else _PENDING, detail=detail)
            )
    return GpuReport(index, torch.cuda.get_device_name(index), sm, results)


def _run(plan: GpuReport, speed: bool) -> GpuReport:
    results = {f"{result.op}={result.backend}": result for result in plan.results}
    while jobs := [job for job, result in results.items() if result.status == _PENDING]:
        output, death = _start_worker(plan.index, ["--speed"] * speed + jobs)
        outcomes = [json.loads(line) for line in output.splitlines() if line.startswith('{"job"')]
        stopped_itself = bool(outcomes) and outcomes[-1]["status"] == "fail"
        if len(outcomes) < len(jobs) and not stopped_itself:
            outcomes.append({"job": jobs[len(outcomes)], "status": "fail", "detail": death})
        for outcome in outcomes:
            job = outcome.pop("job")
            results[job] = replace(results[job], **outcome)
    return replace(plan, results=list(results.values()))


def _start_worker(index: int, jobs: list[str]) -> tuple[str, str]:
    """Its output, and what to say of the job that it was on if it ended early."""
    command = [sys.executable, "-P", "-m", "archwheel.selftest.worker", str(index), *jobs]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TRITON_INTERPRET": "0"}
    try:
        worker = subprocess.run(
            command, env=environment, capture_output=True, timeout=_HANG_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as hang:
        return (hang.stdout or b"").decode(errors="replace"), f"no answer in {_HANG_SECONDS} s"
    last_words = "".join(worker.stderr.decode(errors="replace").strip().splitlines()[-1:])
    death = f"the process ended with status {worker.returncode}: {last_words}"
    return worker.stdout.decode(errors="replace"), death


def _versions() -> dict[str, str | None]:
    manifest = loader.setup().manifest
    try:
        triton = version("triton")
    except PackageNotFoundError:
        triton = None
    return {
        "archwheel": manifest.version if manifest else __version__,
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "triton": triton,
        "driver": local_gpus().driver,
        "python": platform.python_version(),
        "system": " ".join([platform.system(), platform.machine(), *platform.libc_ver()]),
    }
