"""Writes the loader into a wheel: archwheel's own modules, made to import each other in place."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from archwheel.formats.shipped_table import FILE_NAME, ShippedTable
from archwheel.project.inspection import find_schema
from archwheel.project.model import Project
from archwheel.project.stacks import find_stack, stack_table

_OURS = Path(__file__).parents[1]
_FIRST_MODULE = "runtime/guards.py"
_IMPORT = re.compile(r"^( *from )archwheel\.([\w.]+)(?= import (\w+))", re.MULTILINE)
_DATA_FILE = re.compile(r'with_name\("([\w.]+)"\)')
_INIT = '''\
"""Loads the compiled ops and guards them. Written by archwheel; needs only torch."""

from pathlib import Path

from .runtime.guards import GuardedOps
from .runtime.support import BackendError, FallbackWarning

_guarded = GuardedOps(Path(__file__).parent)
support = _guarded.support
globals().update(_guarded.ops)

__all__ = ["BackendError", "FallbackWarning", "support", *_guarded.ops]
'''


def write_loader(project: Project, folder: Path) -> None:
    pending = [_FIRST_MODULE]
    while pending:
        name = pending.pop()
        if not (folder / name).exists():
            pending += _copy_module(name, folder)
    (folder / "__init__.py").write_text(_INIT, "utf-8")
    (folder / FILE_NAME).write_text(_shipped_table(project).to_json(), "utf-8")


def _copy_module(name: str, folder: Path) -> list[str]:
    """Returns the modules that it imports."""
    source, copy = _OURS / name, folder / name
    text = source.read_text("utf-8")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.with_name("__init__.py").touch()
    copy.write_text(_IMPORT.sub(rf"\1{'.' * (name.count('/') + 1)}\2", text), "utf-8")
    for data in _DATA_FILE.findall(text):
        shutil.copyfile(source.with_name(data), copy.with_name(data))
    paths = ((module.replace(".", "/"), first) for _, module, first in _IMPORT.findall(text))
    return [
        f"{path}/{first}.py" if (_OURS / path).is_dir() else f"{path}.py" for path, first in paths
    ]


def _shipped_table(project: Project) -> ShippedTable:
    ops = {name: replace(op, schema=find_schema(project, op)) for name, op in project.ops.items()}
    stacks = list(map(find_stack, project.stacks or stack_table()))
    lines = {str(stack.cuda[0]): stack.name for stack in reversed(stacks)}
    return ShippedTable(project.name, project.package, project.namespace, project.index, lines, ops)
