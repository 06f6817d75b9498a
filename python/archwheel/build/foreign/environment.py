"""The Python and the variables that a project's build runs with."""

import os
import re
import shutil
import sysconfig
import venv
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from archwheel.arch.image import Image, choose_image
from archwheel.build.fetch import install
from archwheel.build.foreign import startup
from archwheel.build.foreign.cuda_home import CudaHome
from archwheel.build.foreign.plan import ForeignPlan
from archwheel.build.foreign.scripts import BuildScripts
from archwheel.build.foreign.switches import Switches
from archwheel.build.foreign.workspace import Workspace
from archwheel.build.process import say, step
from archwheel.cache import cache_folder

# They would bring in other packages, or lead a compile around the wrappers.
_CLEARED = re.compile(r"PYTHON(PATH|HOME)|PYTORCH_NVCC|CUDA_INC_PATH|CMAKE_\w+_COMPILER_LAUNCHER")
_SYSTEM_TOOLKIT = re.compile(rb"(?<![\w./-])/usr/local/cuda(-\d+(\.\d+)?)?(?![\w.$*{%-])")


class BuildPython:
    """A new virtual environment, which sees the cached torch."""

    def __init__(self, workspace: Workspace, plan: ForeignPlan) -> None:
        self.root = workspace.scratch / "python"
        self.executable = self.root / "bin/python"
        self._torch = plan.torch
        venv.create(self.root, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(self.root)}))
        shutil.copyfile(startup.__file__, site / "_archwheel_startup.py")
        gpus = [tuple(sm) for sm in plan.arch.targets]
        arguments = ascii((gpus, plan.jobs.number, str(workspace.journal)))
        lines = [f"import _archwheel_startup; _archwheel_startup.install{arguments}"]
        lines += [f"import sys; sys.path.append({str(plan.torch.site)!a})"] if plan.torch else []
        (site / "archwheel.pth").write_text("\n".join(lines))

    def install(self, requirements: Iterable[str], variables: Mapping[str, str]) -> None:
        """With the build's variables, since a requirement may be a CUDA project's sdist too."""
        wanted = [x for x in requirements if canonicalize_name(Requirement(x).name) != "torch"]
        if not wanted:
            return
        # What is built here is for the listed GPUs, so it stays out of the user's own caches.
        cache = cache_folder() / "installers"
        settings = {"UV_CACHE_DIR": str(cache / "uv"), "PIP_CACHE_DIR": str(cache / "pip")}
        if self._torch:  # So that no requirement brings another.
            (self.root / "torch.txt").write_text("torch\n")
            (self.root / "torch-pin.txt").write_text(f"torch=={self._torch.version}\n")
            settings["UV_EXCLUDE"] = str(self.root / "torch.txt")
            settings["PIP_CONSTRAINT"] = str(self.root / "torch-pin.txt")
        with step(f"Installing {' '.join(wanted)}"):
            python = str(self.executable)
            install(
                "the build's requirements", wanted, python=python, env={**variables, **settings}
            )


def build_variables(
    workspace: Workspace, plan: ForeignPlan, home: CudaHome, python: BuildPython, wrappers: Path
) -> dict[str, str]:
    """The whole environment."""
    variables = {name: value for name, value in os.environ.items() if not _CLEARED.fullmatch(name)}
    paths = home.search_paths
    paths["PATH"] = [wrappers, python.root / "bin", *paths["PATH"]]
    if plan.torch:
        paths["CMAKE_PREFIX_PATH"] = [plan.torch.site / "torch/share/cmake"]
    else:  # For a build that imports what it has linked. torch finds libraries of its own.
        paths["LD_LIBRARY_PATH"] = [home.root / "lib64"]
    for name, folders in paths.items():
        variables[name] = os.pathsep.join(
            [*map(str, folders), *filter(None, [variables.get(name)])]
        )
    temporary = workspace.scratch / "tmp"
    temporary.mkdir()
    return {
        **variables,
        **home.variables,
        **_arch_variables(plan),
        "ARCHWHEEL_NVCC": str(wrappers / "nvcc-wrapper"),
        "CC": str(wrappers / "host/gcc"),
        "CXX": str(wrappers / "host/g++"),
        "CUDAHOSTCXX": str(home.compiler),
        "MAX_JOBS": str(plan.jobs.number),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(plan.jobs.number),
        # CMake 4 refuses a project that asks for less.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CCACHE_DISABLE": "1",
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
        "GIT_CEILING_DIRECTORIES": str(workspace.folder),
        "VIRTUAL_ENV": str(python.root),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(temporary),
    }


def _arch_variables(plan: ForeignPlan) -> dict[str, str]:
    """Projects choose their sources by these. torch knows no `f`, so the wrapper adds that."""
    typed = [choose_image(plan.arch.cubins, sm) or Image(sm) for sm in plan.arch.targets]
    names = {
        sm: f"{sm}{each.suffix.strip('f')}"
        for sm, each in zip(plan.arch.targets, typed, strict=True)
    }
    with_ptx = {image.sm for image in plan.arch.ptx}
    torch_list = (name + ("+PTX" if sm in with_ptx else "") for sm, name in names.items())
    cmake_list = (
        name.replace(".", "") + ("" if sm in with_ptx else "-real") for sm, name in names.items()
    )
    return {"TORCH_CUDA_ARCH_LIST": ";".join(torch_list), "CUDAARCHS": ";".join(cmake_list)}


def switch_cuda_on(workspace: Workspace, switches: Switches, home: CudaHome) -> Mapping[str, str]:
    """The variables that do it. What the user has set stays."""
    variables = {name: on for name, on in switches.variables.items() if name not in os.environ}
    for name, on in variables.items():
        say(
            f"  note: setting {name}={on}, so that the CUDA code is compiled here",
        )
    # CMake reads this file first, however the project starts it.
    lines = [f'set(CUDA_TOOLKIT_ROOT_DIR "{home.root}" CACHE PATH "")']
    for name in switches.cmake_options:
        lines.append(f'set({name} ON CACHE BOOL "")')
        say(f"  note: turning the CMake option {name} on")
    if own := os.environ.get("CMAKE_TOOLCHAIN_FILE"):
        lines.append(f"include([==[{Path(own).absolute()}]==])")
    toolchain = workspace.scratch / "toolchain.cmake"
    toolchain.write_text("\n".join(lines) + "\n", "utf-8")
    return variables | {"CMAKE_TOOLCHAIN_FILE": str(toolchain)}


def redirect_toolkit_paths(workspace: Workspace, scripts: BuildScripts, home: CudaHome) -> None:
    """In the copy's build scripts. A package's modules are left alone: they go into the wheel."""
    for file in scripts.files:
        packaged = file.name != "setup.py" and file.with_name("__init__.py").exists()
        if (packaged and file.suffix == ".py") or not file.resolve().is_relative_to(
            workspace.scratch
        ):
            continue
        text, count = _SYSTEM_TOOLKIT.subn(lambda _: bytes(home.root), file.read_bytes())
        if count:
            file.write_bytes(text)
            name = file.relative_to(workspace.project)
            say(
                f"  note: reading /usr/local/cuda in {name} as this build's toolkit",
            )
