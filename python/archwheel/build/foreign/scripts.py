"""What a project's build scripts need and offer, read without running them."""

import ast
import re
import tomllib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.build.foreign.switches import Switches, find_switches
from archwheel.errors import InputError

_LEGACY_BUILD_SYSTEM = {
    "requires": ["setuptools", "wheel"],
    "build-backend": "setuptools.build_meta:__legacy__",
}
# What scripts import without declaring it, counting on --no-build-isolation. A module's name need
# not be its package's, so no other name is guessed.
_SAME_NAME = (
    "cffi jinja2 nanobind ninja numpy packaging psutil pybind11 requests setuptools torch wheel"
)
_USUAL_IMPORTS = {"Cython": "cython", "skbuild": "scikit-build", "yaml": "pyyaml"}
_USUAL_IMPORTS |= {"pkg_resources": "setuptools<81", "setuptools_scm": "setuptools-scm"}
_USUAL_IMPORTS |= {name: name for name in _SAME_NAME.split()}
_CMAKE_NEEDS_TORCH = re.compile(r"find_package\s*\(\s*Torch\b|\bimport torch\b")
_ARCH_SETTING = re.compile(r"(?:TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES)(.*)")
_SUFFIXED = re.compile(r"\b(\d{1,2})\.?(\d)([af])\b")
_OTHER_SCRIPTS = ("CMakeLists.txt", "*.cmake", "Makefile", "meson.build")


@dataclass(frozen=True)
class BuildScripts:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[Requirement, ...]
    undeclared: tuple[str, ...]  # packages that the scripts use and `requires` lacks
    torch: SpecifierSet | None  # the versions that the project accepts; None if it builds without
    switches: Switches
    suffixed: tuple[Image, ...]  # in the project's default arch list, which ours replaces
    files: tuple[Path, ...]


def read_pyproject(root: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(
            f"cannot read the project's pyproject.toml: {error}; correct it"
        ) from error


def read_scripts(root: Path) -> BuildScripts:
    pyproject = read_pyproject(root)
    try:
        system = _LEGACY_BUILD_SYSTEM | pyproject.get("build-system", {})
        requires = _applicable(system["requires"])
        runtime = _applicable(pyproject.get("project", {}).get("dependencies", []))
        backend, backend_path = system["build-backend"], tuple(system.get("backend-path", ()))
        module, entries = backend.partition(":")[0], [root / "setup.py"]
        entries += (file for each in backend_path for file in _module_files(root / each, module))
    except (InvalidRequirement, TypeError, AttributeError) as error:
        raise InputError(
            f"the project's pyproject.toml is not valid: {error}; correct it"
        ) from error
    modules = _with_local_imports(root, entries)
    others = sorted(file for name in _OTHER_SCRIPTS for file in root.rglob(name) if file.is_file())
    python = "\n".join(map(ast.unparse, modules.values()))
    # Beside a plain setup.py, CMake files serve the project's C++ users only.
    uses_cmake = "setuptools" not in backend or "cmake" in python.lower()
    # Vendored libraries deeper down have options of their own, and tests that use torch.
    near = [file for file in others if uses_cmake and len(file.relative_to(root).parts) <= 2]
    cmake = re.sub(r"#.*", "", "\n".join(file.read_text("utf-8", "replace") for file in near))

    used = {name.partition(".")[0] for tree in modules.values() for name in _imports(tree)}
    used |= {"torch"} if _CMAKE_NEEDS_TORCH.search(cmake) else set()
    packages = {_USUAL_IMPORTS[name] for name in used if name in _USUAL_IMPORTS}
    declared = {canonicalize_name(each.name) for each in requires}
    torch = SpecifierSet()
    for each in [*requires, *runtime]:
        if canonicalize_name(each.name) == "torch":
            torch &= each.specifier
    return BuildScripts(
        backend=backend,
        backend_path=backend_path,
        requires=tuple(requires),
        undeclared=tuple(sorted(packages - declared)),
        torch=torch if "torch" in packages | declared else None,
        switches=find_switches(list(modules.values()), cmake),
        suffixed=tuple(
            Image(Sm(int(major), int(minor)), suffix)
            for setting in _ARCH_SETTING.findall(f"{python}\n{cmake}")
            for major, minor, suffix in _SUFFIXED.findall(setting)
        ),
        files=(*modules, *others),
    )


def _applicable(texts: object) -> list[Requirement]:
    if not isinstance(texts, list):
        raise TypeError(f"{texts!r} is not a list of requirements")
    requirements = map(Requirement, texts)
    return [each for each in requirements if each.marker is None or each.marker.evaluate()]


def _module_files(folder: Path, name: str) -> list[Path]:
    path = folder.joinpath(*name.split("."))
    return [path.with_name(f"{path.name}.py"), path / "__init__.py"]


def _with_local_imports(root: Path, entries: list[Path]) -> dict[Path, ast.AST]:
    modules: dict[Path, ast.AST] = {}
    while entries:
        file = entries.pop()
        if file in modules or not file.is_file():
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                modules[file] = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            continue  # Running it will say what is wrong.
        for name in _imports(modules[file]):
            entries += [*_module_files(root, name), *_module_files(file.parent, name)]
    return modules


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = [node.module] if node.module else []
            yield from parent
            yield from (".".join([*parent, alias.name]) for alias in node.names)
