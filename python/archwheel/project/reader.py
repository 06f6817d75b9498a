"""From a folder to its Project. Standard library only."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import Any

from archwheel.errors import InputError
from archwheel.project.model import HeaderPackage, Project
from archwheel.project.ops import Op
from archwheel.project.schema import Fault, checked, schema, suggestion
from archwheel.project.stacks import find_stack
from archwheel.project.table import (
    kernel_table,
    placing_faults,
    read_flags,
    read_ops,
    read_sources,
    read_toml,
)

BACKEND = "archwheel.build.backend"

_TABLE = ("tool", "archwheel")
_PACKAGE_HOMES = ("src", "python", ".")
_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")
_AS_WRITTEN = ("abi", "max_slice_mb", "max_fat_mb", "index", "loader", "cmake", "triton_check")
_VERSION = re.compile(r"""^__version__\b[^=\n]*= *["'](.+?)["']""", re.MULTILINE)
_MENTION = re.compile(rb"^\s*\[+\s*tool\.archwheel\b|archwheel\.build\.backend", re.MULTILINE)


def is_table_project(folder: Path) -> bool:
    """True of a faulty table too, so that reading it names the fault."""
    path = folder / "pyproject.toml"
    # os.path takes any text for a path; pathlib fails on one that is too long.
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        document = read_toml(path)
    except InputError:
        return bool(_MENTION.search(path.read_bytes().replace(b"\0", b"")))
    backend = _section(document, "build-system").get("build-backend")
    return "archwheel" in _section(document, "tool") or backend == BACKEND


def find_project(path: str | Path | None) -> Project | None:
    """The named one; with no name, the one around the current folder or around this package."""
    if path is not None:
        root = Path(path).expanduser().resolve()
        root = root.parent if root.name == "pyproject.toml" else root
        if not is_table_project(root):
            raise InputError(
                f"{path} is not a folder whose pyproject.toml has a [tool.archwheel] table"
            )
        return read_project(root)
    candidates = [Path.cwd(), *Path.cwd().parents, Path(__file__).resolve().parents[3]]
    return next(map(read_project, filter(is_table_project, candidates)), None)


def read_project(root: Path) -> Project:
    root = root.resolve()
    path = root / "pyproject.toml"
    document = read_toml(path)
    tools = _section(document, "tool")
    with placing_faults(path):
        if "archwheel" not in tools:
            for name in tools:
                if suggestion(name, ["archwheel"]).startswith("did"):
                    raise Fault(("tool", name), "is unknown; did you mean tool.archwheel?")
            raise Fault((), "has no [tool.archwheel] table; `archwheel new` writes one")
        table = checked(tools["archwheel"], schema(), _TABLE)
        return _with_patterns_expanded(_project(root, _section(document, "project"), table))


def _section(document: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = document.get(name)
    return section if isinstance(section, dict) else {}


def _project(root: Path, metadata: Mapping[str, Any], table: Mapping[str, Any]) -> Project:
    name = metadata.get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise Fault(("project", "name"), 'must be a name such as "acme-ops"')
    package = table.get("package", re.sub(r"[-_.]+", "_", name).lower())
    package_dir = _package_dir(root, package)
    ops = table["ops"]
    return Project(
        root=root,
        name=re.sub(r"[-_.]+", "-", name).lower(),
        version=_version(metadata, package_dir),
        dependencies=tuple(metadata.get("dependencies", ())),
        package=package,
        package_dir=package_dir,
        namespace=table.get("namespace", package.rpartition(".")[2]),
        ops=kernel_table(root / ops) if isinstance(ops, str) else read_ops(ops, (*_TABLE, "ops")),
        source_dir=root / table.get("source_dir", "."),
        sources=read_sources(table),
        include_dirs=tuple(each.replace("\\", "/") for each in table.get("include_dirs", ())),
        definitions=tuple(each.removeprefix("-D") for each in table.get("definitions", ())),
        cxx_standard=int(str(table.get("cxx_standard", Project.cxx_standard))[-2:]),
        cxx_flags=read_flags(table, "cxx_flags", _TABLE),
        nvcc_flags=read_flags(table, "nvcc_flags", _TABLE),
        link_flags=read_flags(table, "link_flags", _TABLE),
        libraries=tuple(each.removeprefix("-l") for each in table.get("libraries", ())),
        headers=tuple(
            HeaderPackage(each["package"], tuple(each["include_dirs"]))
            for each in table.get("headers", ())
        ),
        stacks=tuple(map(_stack_name, table.get("stacks", ()))),
        release_targets=tuple(map(str, table.get("release_targets", Project.release_targets))),
        **{key: table[key] for key in _AS_WRITTEN if key in table},
    )


def _package_dir(root: Path, package: str) -> Path:
    folders = [root.joinpath(home, *package.split(".")) for home in _PACKAGE_HOMES]
    for folder in folders:
        if (folder / "__init__.py").is_file():
            return folder
    raise Fault(
        (*_TABLE, "package"),
        f"is {package}, but there is no {folders[0].relative_to(root)}/__init__.py (nor in python/ "
        "or the project's folder); add it, or set that key to the package's name",
    )


def _version(metadata: Mapping[str, Any], package_dir: Path) -> str:
    if isinstance(version := metadata.get("version"), str):
        return version
    match = _VERSION.search((package_dir / "__init__.py").read_text("utf-8"))
    if match is None or "version" not in metadata.get("dynamic", ()):
        raise Fault(
            ("project", "version"),
            'must be text such as "0.1.0", or be dynamic with a __version__ in the package',
        )
    return match[1]


def _stack_name(text: str) -> str:
    try:
        return find_stack(text).name
    except InputError as error:
        raise Fault((*_TABLE, "stacks"), f"is wrong: {error}") from error


def _with_patterns_expanded(project: Project) -> Project:
    """A pattern takes the files that nothing closer to a variant lists."""
    taken = {source for source in project.all_sources if "*" not in source}

    def expand(sources: tuple[str, ...]) -> tuple[str, ...]:
        names = [source for source in sources if "*" not in source]
        for pattern in (source for source in sources if "*" in source):
            matches = sorted(glob(pattern, root_dir=project.source_dir, recursive=True))  # noqa: PTH207
            matches = [name for name in matches if name.endswith(_SOURCE_SUFFIXES)]
            # One that matches nothing stays, and is then reported as a missing file.
            names += [name for name in matches if name not in taken] if matches else [pattern]
        return tuple(dict.fromkeys(names))

    def expand_op(op: Op) -> Op:
        variants = tuple(replace(each, sources=expand(each.sources)) for each in op.variants)
        taken.update(source for each in variants for source in each.sources)
        return replace(op, variants=variants, sources=expand(op.sources))

    ops = {name: expand_op(op) for name, op in project.ops.items()}
    taken.update(source for op in ops.values() for source in op.sources)
    return replace(project, ops=ops, sources=expand(project.sources))
