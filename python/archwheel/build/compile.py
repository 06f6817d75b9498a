"""Runs CMake and ninja on a wheel's plan."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwheel.build.generate import Compiled, compiled_sources, write_plan
from archwheel.build.jobs import Jobs
from archwheel.build.plan import WheelPlan
from archwheel.build.process import run_tool, say, step, tied_to_this_process
from archwheel.build.source import SourceTree
from archwheel.build.toolchain import Toolchain
from archwheel.errors import ToolchainError

# They would change the library without changing its version.
FLAG_VARIABLES = ("CXXFLAGS", "CUDAFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
_CLEARED = dict.fromkeys(
    [*FLAG_VARIABLES, "CUDAARCHS", "CUDAHOSTCXX", "CMAKE_TOOLCHAIN_FILE", "CMAKE_BUILD_TYPE"], ""
)

_KILLED = re.compile(r"\bKilled\b|signal:? 9\b|code=137|virtual memory exhausted|std::bad_alloc")
# What sccache calls any exit status of nvcc's tools, a plain compile error included.
_FALSE_SIGNAL = re.compile(r"sccache: Compiler killed by signal [1-8]$")
_INTERRUPTED = "ninja: build stopped: interrupted by user.\n"
_UNDEFINED = re.compile(r"undefined reference to .(.+).$", re.MULTILINE)
_OBJECT = re.compile(r"Building \w+ object CMakeFiles/\S+\.dir/(\S+)\.o$")


@dataclass(frozen=True)
class Compiler:
    """Builds in one folder, which keeps what is finished for the next wheel or the next try."""

    source: SourceTree
    toolchain: Toolchain
    folder: Path
    nvcc_flags: Sequence[str]
    jobs: Jobs
    environment: Mapping[str, str]

    @property
    def library(self) -> Path:
        """That of the wheel compiled last."""
        return self.folder / "libarchwheel.so"

    def compile(self, wheel: WheelPlan, donor: Compiled | None = None) -> Compiled:
        self.folder.mkdir(parents=True, exist_ok=True)
        file = write_plan(wheel, self.source, self.folder, donor)
        self._configure(file.path)
        # With more jobs than CUDA sources, nvcc spreads each source's images over the rest.
        cuda_sources = sum(map(bool, compiled_sources(wheel).values()))
        threads = max(1, self.jobs.number // max(1, cuda_sources))
        action = "Cutting" if donor else "Compiling"
        with step(
            f"{action} {wheel.local_version}, {self.jobs.number} at once ({self.jobs.reason})"
        ):
            self._run_ninja(self.jobs.number // threads, threads)
        paths = map(Path, (self.folder / "objects.txt").read_text("utf-8").splitlines())
        return Compiled(wheel, file, dict(zip(file.objects, paths, strict=True)))

    def _configure(self, plan: Path) -> None:
        """Once: ninja runs CMake again when the plan or a CMake file changes."""
        configured = self.folder / "configured"
        if configured.exists():
            return
        chain = self.toolchain
        settings = {
            "ARCHWHEEL_PLAN": plan,
            "ARCHWHEEL_TORCH": chain.torch,
            "ARCHWHEEL_CUDART": chain.cudart,
            "ARCHWHEEL_CUDA_INCLUDE": chain.toolkit.include,
            "CMAKE_MAKE_PROGRAM": chain.ninja,
            "CMAKE_CXX_COMPILER": chain.compiler,
            "CMAKE_CUDA_COMPILER": chain.toolkit.nvcc,
            "CMAKE_CUDA_HOST_COMPILER": chain.compiler,
            # CMake identifies nvcc by linking a program, which needs the target CPU's runtime.
            "CMAKE_CUDA_FLAGS": shlex.join([*self.nvcc_flags, f"-L{chain.cudart.parent}"]),
            "CMAKE_MODULE_LINKER_FLAGS": "-static-libstdc++" if chain.static_libstdcxx else "",
        }
        if chain.cross:
            settings |= {
                "CMAKE_SYSTEM_NAME": "Linux",
                "CMAKE_SYSTEM_PROCESSOR": chain.cpu,
                "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
            }
        folders = ["-S", self.source.root, "-B", self.folder]
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        with step(f"Configuring {self.folder}"):
            command = [chain.cmake, "--fresh", "-GNinja", *folders, *definitions]
            run_tool(list(map(str, command)), env=_CLEARED)
        configured.touch()

    def _run_ninja(self, processes: int, threads: int) -> None:
        settings = {"NINJA_STATUS": "  [%f/%t] ", "ARCHWHEEL_NVCC_THREADS": str(threads)}
        output = []
        with subprocess.Popen(
            tied_to_this_process(self.toolchain.ninja, f"-j{processes}"),
            cwd=self.folder,
            env={**os.environ, **_CLEARED, **self.environment, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as ninja:
            for line in ninja.stdout or ():
                output.append(line)
                if not line.startswith("-- ") and not _FALSE_SIGNAL.match(line):
                    say(_OBJECT.sub(r"\1", line.rstrip()))
        if output[-1:] == [_INTERRUPTED]:
            raise KeyboardInterrupt  # ninja hears Ctrl-C even where a shell makes us ignore it.
        if ninja.returncode != 0:
            raise ToolchainError(self._diagnose("".join(output), ninja.returncode))

    def _diagnose(self, output: str, status: int) -> str:
        resume = "the next build resumes where this one stopped"
        if status < 0 or _KILLED.search(output):
            fewer = self.jobs.number // 2
            fix = f"set MAX_JOBS={fewer}" if fewer else "free some memory"
            return f"a compiler was killed, most likely for lack of memory; {fix}, and {resume}"
        if "No space left on device" in output:
            return f"the disk is full; free some space, and {resume}"
        if symbols := sorted(set(_UNDEFINED.findall(output))):
            return (
                f"no compiled source defines {', '.join(symbols)}; "
                "list its file in kernels.toml, under a variant that serves these SMs"
            )
        return f"compiling failed with the errors above; correct them, and {resume}"
