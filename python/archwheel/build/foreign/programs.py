"""The programs that a project's build finds in place of the machine's own."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import archwheel
from archwheel.arch.sm import Sm
from archwheel.build.foreign.cuda_home import CudaHome, write_script
from archwheel.build.foreign.plan import ForeignPlan
from archwheel.build.foreign.workspace import Workspace
from archwheel.build.foreign.wrapper import Settings

_START_WRAPPER = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from archwheel.build.foreign.wrapper import main; sys.exit(main(*sys.argv[2:]))"
)
# CMake learns what `native` means by running a program that asks the CUDA runtime.
_GPUS_HEADER = """\
#include <cuda_runtime.h>
static const int listed_gpus[] = {{{numbers}}};
#undef cudaGetDeviceProperties
#define cudaGetDeviceCount(count) (*(count) = {count}, cudaSuccess)
#define cudaGetDeviceProperties(properties, device) \\
  ((properties)->major = listed_gpus[device] / 10, \\
   (properties)->minor = listed_gpus[device] % 10, cudaSuccess)
"""
# A sysroot's libstdc++ is newer than its glibc allows, so it is linked in, and kept private.
_OWN_LIBSTDCXX = ["-static-libstdc++", "-Wl,--exclude-libs,libstdc++.a"]


def write_programs(
    workspace: Workspace, plan: ForeignPlan, home: CudaHome, cache: Mapping[str, str]
) -> Path:
    """Returns their folder, which goes first on PATH."""
    folder = workspace.scratch / "bin"
    for name in ("host", "built"):
        (folder / name).mkdir(parents=True)
    compilers = {"nvcc": home.real_nvcc, "g++": home.compiler, "gcc": _c_compiler(home.compiler)}
    settings = Settings(
        build_process=os.getpid(),
        folder=str(folder),
        compilers={name: str(path) for name, path in compilers.items()},
        images=list(map(str, plan.arch.images)),
        suffixed=list(map(str, plan.suffixed)),
        cuda=list(plan.cuda),
        nvcc_flags=list(plan.nvcc_flags),
        link_flags=_OWN_LIBSTDCXX if plan.manylinux else [],
        jobs=plan.jobs.number,
        cache=dict(cache),
        journal=str(workspace.journal),
    )
    file = folder / "settings.json"
    file.write_text(json.dumps(asdict(settings)))
    start = [sys.executable, "-I", "-c", _START_WRAPPER, str(Path(archwheel.__file__).parents[1])]
    # None is found by name. Projects find the toolkit from the nvcc on PATH, and nvcc runs gcc.
    for name, path in ("nvcc", "nvcc-wrapper"), ("gcc", "host/gcc"), ("g++", "host/g++"):
        write_script(folder / path, f'exec {shlex.join([*start, str(file), name])} "$@"')
    # A cache in front of the wrappers would answer with code for the GPUs of an earlier build.
    for name in ("ccache", "sccache"):
        write_script(folder / name, 'case $1 in -*) ;; *) exec "$@" ;; esac')
    _answer_for_gpus(folder, plan.arch.targets)
    return folder


def _c_compiler(cxx: Path) -> str:
    name = re.sub(r"clang\+\+", "clang", re.sub(r"\b[gc]\+\+", "gcc", cxx.name))
    return shutil.which(cxx.with_name(name)) or "cc"


def _answer_for_gpus(folder: Path, gpus: Sequence[Sm]) -> None:
    numbers = ", ".join(str(sm.number) for sm in gpus)
    (folder / "gpus.h").write_text(_GPUS_HEADER.format(numbers=numbers, count=len(gpus)))
    write_script(
        folder / "nvidia-smi",
        'case "$*" in *noheader*) ;; *compute_cap*) echo compute_cap ;; esac\n'
        f"printf '%s\\n' {' '.join(map(str, gpus))}",
    )
