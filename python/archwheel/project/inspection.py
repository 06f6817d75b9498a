"""What a project's own files say about its table. Nothing of it is imported or compiled."""

import ast
import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from archwheel.errors import InputError
from archwheel.project.model import LOADER_PACKAGE, Project
from archwheel.project.ops import Op
from archwheel.project.schema import suggestion

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_STRING = r'"(?:\\.|[^"\\\n])*"'
# Literals are matched first, so that a comment's marker inside one is left alone.
_CPP_COMMENT = re.compile(
    rf"""(R"(\w*)\(.*?\)\2"|{_STRING}|'\\?.')|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
_SCRIPT_COMMENT = re.compile(rf"({_STRING})|(?<!\S)#[^\n]*")
_ADJACENT_STRINGS = re.compile(rf"(?:{_STRING}\s*)+")


def check_files(project: Project, ops: Iterable[Op]) -> None:
    """Raises InputError unless all that the table names for these ops is there."""
    if (project.root / "pyproject.toml").read_bytes().startswith(codecs.BOM_UTF8):
        raise InputError(
            f"{project.root}/pyproject.toml starts with a byte order mark, which pip and the "
            "packer refuse; save it as UTF-8 without one"
        )
    listed = [*project.sources, *(source for op in ops for source in op.all_sources)]
    if absent := [name for name in listed if not (project.source_dir / name).is_file()]:
        raise InputError(
            f"the table lists {', '.join(absent)}, but {project.source_dir} has no such file; "
            "add it or correct the table"
        )
    for folder in project.include_dirs:
        if not (project.root / folder).is_dir():
            raise InputError(f"include_dirs lists {folder}, which is no folder of {project.root}")
    for op in project.ops.values():
        if op.fallback:
            _check_fallback(project, op.name, *op.fallback.split(":"))
    modules = project.package_dir.rglob("*.py")
    if project.loader and not any(LOADER_PACKAGE.encode() in each.read_bytes() for each in modules):
        raise InputError(
            f"nothing would load the ops; add this line to {project.package_dir}/__init__.py, in "
            f"place of any code that loads a library: from .{LOADER_PACKAGE} import *"
        )


def code_of(project: Project, sources: Iterable[str]) -> Iterator[str]:
    """These sources and the project's headers that they include, less comments and layout."""
    pending, seen = [project.source_dir / name for name in sources], set()
    while pending:
        path = pending.pop().resolve()
        if path not in seen and path.is_file():
            seen.add(path)
            yield (text := _without_comments(path, _CPP_COMMENT))
            folders = [*project.include_path, path.parent]
            pending += (folder / name for name in _INCLUDE.findall(text) for folder in folders)


def script_code(path: Path) -> str:
    """A CMake file or a shell script, less comments and layout."""
    return _without_comments(path, _SCRIPT_COMMENT)


def find_schema(project: Project, op: Op) -> str | None:
    """The op's torch schema, if its table or a string in its sources spells it out."""
    if op.schema:
        return op.schema
    names = "|".join([op.name, *(f"{op.name}_{each.name}" for each in op.variants)])
    signature = re.compile(rf"\s*(?:\w+::)?(?:{names})(\(.*\)\s*->.+)")
    for text in code_of(project, [*project.sources, *op.all_sources]):
        for strings in _ADJACENT_STRINGS.findall(text):
            joined = "".join(each[1:-1] for each in re.findall(_STRING, strings))
            if match := signature.fullmatch(joined.replace('\\"', '"')):
                return op.name + match[1]
    return None


def _without_comments(path: Path, comment: re.Pattern[str]) -> str:
    text = comment.sub(lambda match: match[1] or " ", path.read_text("utf-8", "surrogateescape"))
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def _check_fallback(project: Project, op: str, module: str, function: str) -> None:
    subject = f"{op}'s fallback {module}:{function} does not exist"
    path = project.module_file(module)
    if path is None:
        raise InputError(f"{subject}: the package {project.package} has no such module; add it")
    try:
        names = list(_bound_names(ast.parse(path.read_bytes(), path)))
    except SyntaxError as error:
        raise InputError(f"{op}'s fallback cannot be imported: {error}") from error
    if function not in names:
        hint = f"; {suggestion(function, names)}" if names else ""
        raise InputError(f"{subject}: {path} does not define {function}{hint}")


def _bound_names(scope: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.alias():
                yield node.asname or node.name
            case _:
                yield from _bound_names(node)
