"""Whether a package is of any use without the libraries that do not load."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence

from archwheel.verify.loading import families
from archwheel.verify.loading.linker import Closure
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.tree import Tree

# torch's convention for a package's main extension.
_MAIN_EXTENSION = re.compile(r"[^/]+/_C(_stable\w*)?")
_LONGEST_SOURCE = 2 << 20


def is_essential(
    failing: Collection[str], closures: Sequence[Closure], owner: Distribution, tree: Tree
) -> bool:
    """`failing` has locations, and `closures` one entry for each library of the package."""
    roots = [closure.libraries[0] for closure in closures]
    own = {root.member.location for root in roots}
    modules = [each for each in closures if families.is_module(each.libraries[0].linkage)]
    with_kernels = [
        closure
        for closure in modules or closures
        if any(
            each.linkage.has_device_code and each.member.location in own
            for each in closure.libraries
        )
    ]
    main = with_kernels or modules or closures
    if all(closure.libraries[0].member.location in failing for closure in main):
        return True
    names = {families.without_python(each.removeprefix(f"{owner.site}/")) for each in failing}
    if any(map(is_main_extension, names)):
        return True
    packages = {name.partition("/")[0] for name in names} | _namesakes(owner, tree)
    return bool(modules) and not names.isdisjoint(_always_imported(packages, owner.site, tree))


def is_main_extension(path: str) -> bool:
    return bool(_MAIN_EXTENSION.fullmatch(families.without_python(path)))


def _namesakes(owner: Distribution, tree: Tree) -> set[str]:
    """Such as flash_attn, which imports an extension that lies beside it."""
    name = owner.key.replace("-", "_")
    return {
        each
        for each in tree.names(owner.site)
        if f"{name}_".startswith(f"{each.lower()}_")
        and f"{owner.site}/{each}/__init__.py" in owner.locations
    }


def _always_imported(packages: set[str], site: str, tree: Tree) -> Iterator[str]:
    """What importing them imports of themselves, outside any `try`, `if` or function."""
    pending = sorted(packages)
    seen: set[str] = set()
    while pending:
        module = pending.pop()
        source, package = tree.text(f"{site}/{module}/__init__.py"), module
        if not source:
            source, package = tree.text(f"{site}/{module}.py"), module.rpartition("/")[0]
        for name in _imports(source, package):
            while name not in seen and name.partition("/")[0] in packages:
                seen.add(name)
                pending.append(name)
                yield name
                name = name.rpartition("/")[0]


def _imports(source: str, package: str) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body if len(source) < _LONGEST_SOURCE else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (each.name.replace(".", "/") for each in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            parents = package.split("/")
            base = parents[: len(parents) + 1 - statement.level] if statement.level else []
            base += statement.module.split(".") if statement.module else []
            yield from ("/".join([*base, each.name]) for each in statement.names)
