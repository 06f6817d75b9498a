"""A new table project: the example, under another name."""

import keyword
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from archwheel.build.kit import kit_folder
from archwheel.errors import InputError
from archwheel.folders import make_folder

_EXAMPLE = "acme_ops"
_PARTS = ("pyproject.toml", "README.md", ".gitignore", ".github", "csrc", "src", "tests")
_REQUIREMENT = re.compile(r"^requires = .*", re.MULTILINE)
# Python's, and the torch.ops namespaces and packages that a client lives beside.
_TAKEN = {*sys.stdlib_module_names, "archwheel", "aten", "numpy", "prim", "prims", "tests", "torch"}


def package_name(folder: Path) -> str:
    name = re.sub(r"[-_.\s]+", "_", folder.name).strip("_").lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(
            f"{folder.name!r} cannot name a Python package; choose a folder name that starts with "
            "a letter and has only ASCII letters, digits, - and _"
        )
    if keyword.iskeyword(name) or name in _TAKEN:
        raise InputError(f"the name {name} is taken by Python or torch; try {name}-ops")
    return name


def write_project(folder: Path, origin: str | None) -> None:
    """`origin` is archwheel's URL. Nothing that is in `folder` is replaced."""
    package = package_name(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder")
    if present := [name for name in _PARTS if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(present)}; name a new or empty folder")
    make_folder(folder, "another FOLDER")
    example = kit_folder() / "examples" / _EXAMPLE
    names = {_EXAMPLE: package, _EXAMPLE.replace("_", "-"): package.replace("_", "-")}
    requires = f'requires = ["archwheel @ {origin}"]' if origin else "requires = []"

    def renamed(text: str) -> str:
        return re.sub("|".join(names), lambda match: names[match[0]], text)

    with TemporaryDirectory(dir=folder) as draft:
        paths = (
            path for part in _PARTS for path in (example / part, *example.glob(f"{part}/**/*"))
        )
        for path in filter(Path.is_file, paths):
            if path.suffix != ".pyc":
                copy = Path(draft, renamed(str(path.relative_to(example))))
                copy.parent.mkdir(parents=True, exist_ok=True)
                text = _REQUIREMENT.sub(lambda _: requires, renamed(path.read_text("utf-8")))
                copy.write_text(text, "utf-8")
        for name in _PARTS:
            shutil.move(Path(draft, name), folder)
