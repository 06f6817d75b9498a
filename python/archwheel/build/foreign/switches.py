"""The settings by which a project turns its CUDA code on, or its download of a wheel off."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

_CUDA_SWITCH = (
    r"(?:FORCE|WITH|USE|BUILD|COMPILE|ENABLE)_(?:CUDA|GPU)(?:_BUILD|_EXT(?:ENSIONS?)?|_OPS)?"
)
_BUILD_SWITCH = r"FORCE_(?:(?:SOURCE_|RE)?BUILD|COMPILE|SOURCE)|FROM_SOURCE"
_VARIABLE = re.compile(rf"(?:\w+_)?(?:{_CUDA_SWITCH}|{_BUILD_SWITCH})")
_CMAKE_OPTION = re.compile(
    rf"""(?i:option)\s*\(\s*((?:\w+_)?{_CUDA_SWITCH}|[A-Za-z0-9]+_CUDA)\s+"[^"]*"\s*(?:OFF|FALSE|0)?\s*\)"""
)
_NEGATED = re.compile(r"(?:^|_)(?:NO|NOT|SKIP|DISABLE|WITHOUT)_")
_OFF_TO_ON = {"0": "1", "false": "true", "off": "on", "no": "yes"}
_ABOUT_THE_BUILD = re.compile(r"[A-Z0-9_]*(CUDA|GPU|CPU|BUILD|WHEEL|COMPILED)[A-Z0-9_]*")


@dataclass(frozen=True)
class Switches:
    variables: Mapping[str, str]  # each with "on" spelled as the script spells it
    cmake_options: tuple[str, ...]
    suspects: tuple[str, ...]  # all that may decide such things, to name when these did not

    def hint(self) -> list[str]:
        """A line for an error message, if there is anything to say."""
        named = [f"{x}={os.environ[x]}" if x in os.environ else x for x in self.suspects]
        return [f"Its build scripts read {', '.join(named)}."] if named else []


def find_switches(modules: Sequence[ast.AST], cmake: str) -> Switches:
    lookups = [(name, node, tree) for tree in modules for name, node in _lookups(tree)]
    names = {*(name for name, _, _ in lookups), *re.findall(r"(?i:option)\s*\(\s*(\w+)", cmake)}
    options = dict.fromkeys(_CMAKE_OPTION.findall(cmake))
    return Switches(
        variables={
            name: _spelling_of_on(tree, node)
            for name, node, tree in lookups
            if _VARIABLE.fullmatch(name) and not _NEGATED.search(name)
        },
        cmake_options=tuple(name for name in options if not _NEGATED.search(name)),
        suspects=tuple(sorted(filter(_ABOUT_THE_BUILD.fullmatch, names))),
    )


def _lookups(tree: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(args=[ast.Constant(value=str(name)), *_])
                | ast.Subscript(slice=ast.Constant(value=str(name)))
                | ast.Compare(left=ast.Constant(value=str(name)))
            ):
                yield name, node


def _spelling_of_on(tree: ast.AST, lookup: ast.AST) -> str:
    """From what the value is compared with, or else from its default."""
    holders = {
        ast.unparse(target)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and lookup in ast.walk(node.value)
        for target in node.targets
    }
    compared = [
        other
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        and any(x is lookup or getattr(x, "id", None) in holders for x in ast.walk(node.left))
        for other in node.comparators
    ]
    for node in (each for part in [*compared, lookup] for each in ast.walk(part)):
        word = node.value if isinstance(node, ast.Constant) else None
        if isinstance(word, str) and word.lower() in _OFF_TO_ON.values():
            return word
        if isinstance(word, str) and (on := _OFF_TO_ON.get(word.lower())):
            return on.upper() if word.isupper() else on.title() if word.istitle() else on
    return "1"
