"""Runs CMake and ninja on a wheel's plan."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwheel.build.generate import (
    LEFT_OUT_SOURCE,
    Dependencies,
    cmake_folder,
    write_if_changed,
    write_plan,
)
from archwheel.build.jobs import Jobs, exhausted
from archwheel.build.left_out import defined_in, stand_ins
from archwheel.build.plan import WheelPlan
from archwheel.build.process import run_tool, say, step, tied_to_this_process
from archwheel.build.toolchain import Toolchain
from archwheel.errors import ToolchainError
from archwheel.project.inspection import code_of
from archwheel.project.model import Project
from archwheel.verify.names import demangle, with_short_names

# They would change the library without changing its version.
FLAG_VARIABLES = ("CXXFLAGS", "CUDAFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
_CLEARED = dict.fromkeys(
    [*FLAG_VARIABLES, "CUDAARCHS", "CUDAHOSTCXX", "CMAKE_TOOLCHAIN_FILE", "CMAKE_BUILD_TYPE"], ""
)

# What sccache calls any exit status of nvcc's tools, a plain compile error included.
_FALSE_SIGNAL = re.compile(r"sccache: Compiler killed by signal [1-8]$")
_INTERRUPTED = "ninja: build stopped: interrupted by user.\n"
_UNDEFINED = re.compile(r"undefined reference to .([\w.$]+)")
_REPEATED = re.compile(r"multiple definition of .([\w.$]+)")
_CLASSIC_ONLY = re.compile(r"TORCH_TARGET_VERSION is defined|reference to ._ZNK?(3c10|2at)")
_LINK_COMMAND = re.compile(r"^: && .*\n", re.MULTILINE)
_OBJECT = re.compile(r"Building \w+ object CMakeFiles/\S+\.dir/(\S+)\.o$")


@dataclass(frozen=True)
class Compiler:
    """Builds in one folder, which keeps what is finished for the next build or the next try."""

    project: Project
    toolchain: Toolchain
    dependencies: Dependencies
    folder: Path
    nvcc_flags: Sequence[str]
    jobs: Jobs
    environment: Mapping[str, str]

    @property
    def library(self) -> Path:
        return self.folder / "libarchwheel.so"

    def compile(self, wheel: WheelPlan) -> dict[str, Path]:
        """Returns each source's object file."""
        sources = write_plan(self.project, wheel, self.dependencies, self.folder)
        write_if_changed(self.folder / LEFT_OUT_SOURCE, stand_ins(()))
        self._configure(self.folder / "plan.cmake")
        # With more jobs than CUDA sources, nvcc spreads each source's images over the rest.
        cuda_sources = sum(name.endswith(".cu") for name in sources)
        threads = max(1, self.jobs.number // max(1, cuda_sources))
        jobs = f"{self.jobs.number} at once ({self.jobs.reason})"
        with step(f"Compiling {wheel.local_version}, {jobs}"):
            self._compile_objects(self.jobs.number // threads, threads)
            self._link([name for name in self.project.all_sources if name not in sources])
        paths = filter(None, (self.folder / "objects.txt").read_text("utf-8").splitlines())
        return dict(zip(sources, map(Path, paths), strict=True))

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
            "ARCHWHEEL_LIBSTDCXX": "libstdc++.a" if chain.static_libstdcxx else "libstdc++.so",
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
        folders = ["-S", cmake_folder(self.project), "-B", self.folder]
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        with step(f"Configuring {self.folder}"):
            command = [chain.cmake, "--fresh", "-GNinja", *folders, *definitions]
            run_tool(list(map(str, command)), env=_CLEARED)
        configured.touch()

    def _compile_objects(self, processes: int, threads: int) -> None:
        output = []
        with self._ninja(f"-j{processes}", "objects", threads=threads) as ninja:
            for line in ninja.stdout or ():
                output.append(line)
                if not line.startswith("-- ") and not _FALSE_SIGNAL.match(line):
                    say(_OBJECT.sub(self._source_name, line.rstrip()))
        self._check("".join(output), ninja.returncode)

    def _link(self, left_out: Sequence[str]) -> None:
        """Only the linker knows what is undefined, so stand-ins take a second try."""
        output, status = self._run_linker()
        texts = list(code_of(self.project, left_out))
        if symbols := defined_in(set(_UNDEFINED.findall(output)), texts):
            write_if_changed(self.folder / LEFT_OUT_SOURCE, stand_ins(symbols))
            output, status = self._run_linker()
        if status:
            say(with_short_names(_LINK_COMMAND.sub("", output)))
        self._check(output, status)

    def _run_linker(self) -> tuple[str, int]:
        with self._ninja() as ninja:
            return ninja.communicate()[0], ninja.returncode

    def _ninja(self, *arguments: str, threads: int = 1) -> subprocess.Popen[str]:
        settings = {"NINJA_STATUS": "  [%f/%t] ", "ARCHWHEEL_NVCC_THREADS": str(threads)}
        return subprocess.Popen(
            tied_to_this_process(self.toolchain.ninja, *arguments),
            cwd=self.folder,
            env={**os.environ, **_CLEARED, **self.environment, **settings, "LC_MESSAGES": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def _source_name(self, match: re.Match[str]) -> str:
        """CMake names an object after its source's whole path, with underscores for spaces."""
        return f"/{match[1]}".removeprefix(str(self.project.root).replace(" ", "_"))[1:]

    def _check(self, output: str, status: int) -> None:
        if output.endswith(_INTERRUPTED):
            raise KeyboardInterrupt  # ninja hears Ctrl-C even where a shell makes us ignore it.
        if status != 0:
            raise ToolchainError(self._diagnose(output, status))

    def _diagnose(self, output: str, status: int) -> str:
        resume = "the next build resumes where this one stopped"
        if shortage := exhausted(output, status, self.jobs.number):
            return f"{shortage}, and {resume}"
        if self.project.abi == "stable" and _CLASSIC_ONLY.search(output):
            return 'these sources use at::Tensor or c10, so set abi = "classic" in the table'
        if names := _names(_UNDEFINED, output):
            return (
                f"no compiled source defines {names}; list its file in the table, under a variant "
                "that serves these SMs, or its library under `libraries`"
            )
        if names := _names(_REPEATED, output):
            return f"several sources define {names}; give each variant's functions their own names"
        return f"compiling failed with the errors above; correct them, and {resume}"


def _names(symbol: re.Pattern[str], output: str) -> str:
    return ", ".join(sorted(set(map(demangle, symbol.findall(output)))))
