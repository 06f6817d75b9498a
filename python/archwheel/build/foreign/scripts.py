"""What a project's build scripts need and offer, read without running them."""

import ast
import re
import tomllib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from archwheel.errors import InputError

_LEGACY_BUILD_SYSTEM = {
    "requires": ["setuptools", "wheel"],
    "build-backend": "setuptools.build_meta:__legacy__",
}
# What scripts import without declaring it, counting on --no-build-isolation. A module's name need
# not be its package's, so no other name is guessed.
_SAME_NAME = "jinja2 nanobind ninja numpy packaging psutil pybind11 setuptools torch wheel"
_USUAL_IMPORTS = {"Cython": "cython", "skbuild": "scikit-build", "yaml": "pyyaml"}
_USUAL_IMPORTS |= {name: name for name in _SAME_NAME.split()}
_CMAKE_NEEDS = re.compile(r"find_package\s*\(\s*(Torch)\b|\bimport (torch)\b")
_CUDA_SWITCH = r"(?:FORCE|WITH|USE|BUILD|ENABLE)_(?:CUDA|GPU)(?:_BUILD|_EXT(?:ENSIONS?)?|_OPS)?"
_BUILD_SWITCH = r"FORCE_(?:SOURCE_)?BUILD|BUILD_FROM_SOURCE"
_VARIABLE = re.compile(rf"(?:\w+_)?(?:{_CUDA_SWITCH}|{_BUILD_SWITCH})")
_CMAKE_OPTION = re.compile(
    rf"""(?i:option)\s*\(\s*((?:\w+_)?{_CUDA_SWITCH}|[A-Za-z0-9]+_CUDA)\s+"[^"]*"\s*(?:OFF|FALSE|0)?\s*\)"""
)
_NEGATED = re.compile(r"(?:^|_)(?:NO|NOT|SKIP|DISABLE|WITHOUT)_")
_OFF_TO_ON = {"0": "1", "false": "true", "off": "on", "no": "yes"}
_OTHER_SCRIPTS = ("CMakeLists.txt", "*.cmake", "Makefile", "meson.build")


@dataclass(frozen=True)
class BuildScripts:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[Requirement, ...]
    undeclared: tuple[str, ...]  # packages that the scripts use and `requires` lacks
    torch: SpecifierSet | None  # the versions that the project accepts; None if it builds without
    variables: Mapping[str, str]  # that turn its CUDA code on, or its download of a wheel off
    cmake_options: tuple[str, ...]  # the same for CMake
    looked_up: tuple[str, ...]  # every variable and option that they seem to read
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
    # Vendored libraries deeper down have options of their own, and tests that use torch.
    cmake = "\n".join(
        re.sub(r"#.*", "", file.read_text("utf-8", "replace"))
        for file in others
        if len(file.relative_to(root).parts) <= 2
    )

    used = {name.partition(".")[0] for tree in modules.values() for name in _imports(tree)}
    packages = {_USUAL_IMPORTS[name] for name in used if name in _USUAL_IMPORTS}
    if "setuptools" not in backend or any("cmake" in ast.dump(x).lower() for x in modules.values()):
        packages |= {"torch"} if _CMAKE_NEEDS.search(cmake) else set()
    else:
        cmake = ""  # It serves the project's C++ users only.
    options, cmake_names = (
        _CMAKE_OPTION.findall(cmake),
        re.findall(r"(?i:option)\s*\(\s*(\w+)", cmake),
    )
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
        variables={name: on for tree in modules.values() for name, on in _switches(tree)},
        cmake_options=tuple(name for name in dict.fromkeys(options) if not _NEGATED.search(name)),
        looked_up=tuple(sorted({*_variables_read(modules.values()), *cmake_names})),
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


def _switches(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each switch that the script looks up, with "on" spelled as the script spells it."""
    for statement in ast.walk(tree):
        expressions = [x for x in ast.iter_child_nodes(statement) if isinstance(x, ast.expr)]
        for expression in expressions if isinstance(statement, ast.stmt) else ():
            for node in ast.walk(expression):
                name = _looked_up(node)
                if name and _VARIABLE.fullmatch(name) and not _NEGATED.search(name):
                    yield name, _spelling_of_on(expression, node)


def _variables_read(trees: Iterable[ast.AST]) -> Iterator[str]:
    names = (_looked_up(node) for tree in trees for node in ast.walk(tree))
    return (name for name in names if name and re.fullmatch(r"[A-Z][A-Z0-9_]+", name))


def _looked_up(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Call(args=[ast.Constant(value=str(name)), *_])
            | ast.Subscript(slice=ast.Constant(value=str(name)))
            | ast.Compare(left=ast.Constant(value=str(name)))
        ):
            return name
    return None


def _spelling_of_on(expression: ast.expr, lookup: ast.AST) -> str:
    compared = [
        other
        for node in ast.walk(expression)
        if isinstance(node, ast.Compare) and lookup in ast.walk(node.left)
        for other in node.comparators
    ]
    for node in (each for part in [*compared, lookup] for each in ast.walk(part)):
        word = node.value if isinstance(node, ast.Constant) else None
        if isinstance(word, str) and word.lower() in _OFF_TO_ON.values():
            return word
        if isinstance(word, str) and (on := _OFF_TO_ON.get(word.lower())):
            return on.upper() if word.isupper() else on.title() if word.istitle() else on
    return "1"
