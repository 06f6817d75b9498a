"""Why one library does not load. The loader stops at the first of these, and so does this."""

import platform
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

from packaging.utils import canonicalize_name

from archwheel.verify.loading import families
from archwheel.verify.loading.linkage import Linkage, hashes
from archwheel.verify.loading.linker import Closure, Linker, Loaded, is_under_torch
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment
from archwheel.verify.sources.tree import DiskTree

# auditwheel gives the libraries that it copies into a wheel such names.
_VENDORED = re.compile(r"lib[\w+]+-[0-9a-f]{8}\.so")
_FIRST_STRICT_GLIBC = "GLIBC_2.41"


class Kind(Enum):
    OTHER_CPU = auto()
    OTHER_PYTHON = auto()
    NO_TORCH = auto()
    TORCH_WITHOUT_CUDA = auto()
    OTHER_CUDA = auto()
    NO_TOOLKIT = auto()
    NO_LIBRARY = auto()
    EXECUTABLE_STACK = auto()
    OLD_LIBRARY = auto()
    OTHER_ABI = auto()
    OTHER_TORCH = auto()
    PYTHON_SYMBOL = auto()
    OTHER_RELEASE = auto()
    LEFT_OUT = auto()
    # What a wheel's name or metadata promises, and its libraries do not keep.
    NAMED_CPU = auto()
    NAMED_GLIBC = auto()
    NAMED_PYTHON = auto()
    NAMED_ABI = auto()
    NAMED_CUDA = auto()


class Cause(NamedTuple):
    kind: Kind
    # Libraries, symbols or versions.
    wanted: tuple[str, ...]
    # What is there instead.
    present: str = ""
    # The library that wants them.
    needer: str = ""


class Diagnosis:
    def __init__(self, linker: Linker) -> None:
        self._linker, self._environment = linker, linker.environment
        self._unbound: dict[tuple[Linkage, ...], list[str]] = {}

    def sees_system(self, cpu: str) -> bool:
        return self._linker.in_system("libc.so.6", cpu) is not None

    def cause(self, closure: Closure, owner: Distribution) -> Cause | None:
        uses_torch = owner.key == "torch" or is_under_torch(closure.libraries[0], owner)
        return (uses_torch and self.torch_cause) or self._own_cause(closure, owner)

    @cached_property
    def torch_cause(self) -> Cause | None:
        """Why `import torch` fails, if it does."""
        torch, folder = self._environment.distribution("torch"), self._environment.torch_folder
        if torch is None or folder is None:
            return None
        modules = self._environment.tree.glob(folder.removesuffix("/lib"), "_C.*.so")
        roots = filter(None, map(self._linker.at, modules))
        causes = [self._own_cause(self._linker.closure(each, torch), torch) for each in roots]
        return causes[0] if causes and all(causes) else None

    def _own_cause(self, closure: Closure, owner: Distribution) -> Cause | None:
        root = closure.libraries[0]
        return (
            self._other_machine(root)
            or self._absent_library(closure)
            or self._executable_stack(closure)
            or self._old_library(closure)
            or self._undefined_symbol(closure, owner)
        )

    def _other_machine(self, root: Loaded) -> Cause | None:
        interpreter, python = self._linker.interpreter, self._environment.python
        if interpreter and (cpu := interpreter.libraries[0].linkage.cpu) != root.linkage.cpu:
            return Cause(Kind.OTHER_CPU, (root.linkage.cpu,), cpu, root.name)
        wanted = families.python_of(root.name)
        if python and wanted and wanted != python and root.linkage.is_extension:
            return Cause(Kind.OTHER_PYTHON, (wanted,), python, root.name)
        return None

    def _absent_library(self, closure: Closure) -> Cause | None:
        root = closure.libraries[0].linkage
        names = [name for name in closure.absent if not families.DRIVER_LIBRARY.match(name)]
        has_torch = self._environment.torch_folder is not None
        sees_all = self.sees_system(root.cpu) or self._is_musl()
        if not has_torch and self._environment.distribution("torch"):
            sees_all = False  # An editable torch keeps its libraries elsewhere.

        def cause(kind: Kind, wanted: Sequence[str], present: str = "") -> Cause:
            return Cause(kind, tuple(wanted), present, closure.absent[wanted[0]].name)

        if (torchs := list(filter(families.TORCH_LIBRARY.match, names))) and has_torch:
            is_cuda = any("_cuda.so" in name for name in torchs)
            return cause(Kind.TORCH_WITHOUT_CUDA if is_cuda else Kind.OTHER_TORCH, torchs)
        if torchs and sees_all:
            return cause(Kind.NO_TORCH, torchs)
        toolkits = sorted(
            filter(families.CUDA_LIBRARY.match, names), key=lambda name: "cudart" not in name
        )
        if sees_all or (has_torch and families.links_torch(root)):
            for name in toolkits:
                if others := self._linker.other_versions(name):
                    return cause(Kind.OTHER_CUDA, list(dict.fromkeys([name, *toolkits])), others[0])
        if not sees_all:
            names = [
                name for name in names if _VENDORED.match(name) and not families.links_torch(root)
            ]
        if names:
            return cause(Kind.NO_TOOLKIT if set(names) == set(toolkits) else Kind.NO_LIBRARY, names)
        return None

    def _is_musl(self) -> bool:
        tree = self._environment.tree
        return not isinstance(tree, DiskTree) and bool(tree.glob("/lib", "ld-musl-*"))

    def _executable_stack(self, closure: Closure) -> Cause | None:
        """Only a process that starts with one may load a library that asks for one."""
        asking = next(
            (each for each in closure.libraries if each.linkage.has_executable_stack), None
        )
        python = self._linker.interpreter
        if asking is None or python is None or (libc := python.by_name.get("libc.so.6")) is None:
            return None
        is_strict = _FIRST_STRICT_GLIBC in libc.linkage.defined_versions
        if not is_strict or any(each.linkage.has_executable_stack for each in python.libraries):
            return None
        return Cause(Kind.EXECUTABLE_STACK, (asking.member.location,), "", asking.name)

    def _old_library(self, closure: Closure) -> Cause | None:
        for library in closure.libraries:
            lacking: dict[str, list[str]] = {}
            for name, version in library.linkage.needed_versions:
                defined = (
                    closure.by_name[name].linkage.defined_versions
                    if name in closure.by_name
                    else ()
                )
                if defined and version not in defined:
                    lacking.setdefault(name, []).append(version)
            for name, versions in lacking.items():
                provider = closure.by_name[name].member.location
                return Cause(Kind.OLD_LIBRARY, tuple(versions), provider, library.name)
        return None

    def _undefined_symbol(self, closure: Closure, owner: Distribution) -> Cause | None:
        scope = [*closure.libraries, *self._global_scope(closure.libraries[0].linkage.cpu)]
        for library in closure.libraries:
            direct = [
                closure.by_name[name] for name in library.linkage.needed if name in closure.by_name
            ]
            key = (library.linkage, *(each.linkage for each in direct))
            if key not in self._unbound:
                self._unbound[key] = _undefined_in(direct, list(library.linkage.imports))
            names = _undefined_in(scope, self._unbound[key])
            names = [
                name for name in names if not self._may_be_elsewhere(name, library, closure, owner)
            ]
            others = [name for name in names if not families.TORCH_SYMBOL.match(name)]
            lent = set(others) - set(_undefined_in(self._lenders(library, owner), others))
            if names := [name for name in names if name not in lent]:
                return self._explained(names, library, closure)
        return None

    def _global_scope(self, cpu: str) -> Iterator[Loaded]:
        for closure in filter(None, [self._linker.interpreter, *self._linker.torch[:1]]):
            yield from closure.libraries
        system = (self._linker.in_system(name, cpu) for name in families.GLIBC_LIBRARIES)
        yield from filter(None, system) if self.sees_system(cpu) else _this_machines_glibc()

    def _may_be_elsewhere(
        self, name: str, library: Loaded, closure: Closure, owner: Distribution
    ) -> bool:
        """In a library that is not at hand."""
        if version := library.linkage.imports[name]:
            return version.library not in closure.by_name
        if families.PYTHON_SYMBOL.match(name):
            return self._linker.interpreter is None
        if families.DRIVER_SYMBOL.match(name):
            return True
        if families.TORCH_SYMBOL.match(name) and self._environment.torch_folder:
            return False
        if self.sees_system(library.linkage.cpu) and all(
            map(families.DRIVER_LIBRARY.match, closure.absent)
        ):
            return False
        known = (
            families.SYSTEM_LIBRARY,
            families.DRIVER_LIBRARY,
            families.CUDA_LIBRARY,
            families.TORCH_LIBRARY,
        )
        if not all(any(family.match(each) for family in known) for each in closure.absent):
            return True
        if families.TORCH_SYMBOL.match(name) or families.AMBIENT_SYMBOL.match(name):
            return True
        if families.TORCH_THIRD_PARTY_SYMBOL.match(name) and any(
            map(families.TORCH_LIBRARY.match, closure.absent)
        ):
            return True
        if not name.startswith("_Z") and not families.is_module(library.linkage):
            return bool(owner.requires)
        # A dependency's name is usually its namespace too.
        outermost = re.match(r"_Z[A-Z]*N[A-Z]*\d+([a-z_]+)|([a-z]+)_|", name)
        word = canonicalize_name((outermost[1] or outermost[2] or "") if outermost else "")
        return bool(word) and any(
            word in canonicalize_name(each.name) for each in owner.requirements
        )

    def _lenders(self, library: Loaded, owner: Distribution) -> Iterator[Loaded]:
        """What a package may have loaded with RTLD_GLOBAL, and what may load it as a plugin."""
        is_module = families.is_module(library.linkage)
        declared = self._environment.dependencies(owner) - {"torch"}
        for other in [owner, *self._environment.distributions]:
            if other == owner or other.key in declared or not is_module:
                for each in filter(
                    None, map(self._linker.at, self._linker.libraries_of(other).values())
                ):
                    if not is_module or not families.is_module(each.linkage):
                        yield each

    def _explained(self, names: list[str], library: Loaded, closure: Closure) -> Cause:
        is_torchs_own = posixpath.dirname(library.member.location) == self._environment.torch_folder
        if not is_torchs_own and (of_torch := tuple(filter(families.TORCH_SYMBOL.match, names))):
            c10 = self._linker.at(f"{self._environment.torch_folder}/libc10.so")
            if c10 is None:
                return Cause(Kind.NO_TORCH, ("libtorch.so",), "", library.name)
            abi = families.torch_abi(c10.linkage)
            if families.cxx_abi(library.linkage) not in (None, abi):
                return Cause(Kind.OTHER_ABI, of_torch, abi, library.name)
            return Cause(Kind.OTHER_TORCH, of_torch, "", library.name)
        if of_python := tuple(filter(families.PYTHON_SYMBOL.match, names)):
            return Cause(
                Kind.PYTHON_SYMBOL, of_python, self._environment.python or "", library.name
            )
        for name in names:
            version = library.linkage.imports[name]
            # NCCL has no symbol versions, and an older one in its place is a common fault.
            provider = version.library if version else "libnccl.so.2" * name.startswith("nccl")
            if provider in closure.by_name:
                location = closure.by_name[provider].member.location
                return Cause(Kind.OTHER_RELEASE, (name,), location, library.name)
        return Cause(Kind.LEFT_OUT, tuple(names), "", library.name)


def _undefined_in(scope: Iterable[Loaded], names: list[str]) -> list[str]:
    pending = hashes(names)
    for library in scope if names else ():
        undefined = ~library.linkage.exports_each(pending)
        if not undefined.all():
            names, pending = list(compress(names, undefined)), pending[undefined]
        if not names:
            break
    return names


@cache
def _this_machines_glibc() -> list[Loaded]:
    """Stands in for the names that any process has."""
    linker = Linker(Environment(DiskTree(), has_system=True), {})
    found = (linker.in_system(name, platform.machine()) for name in families.GLIBC_LIBRARIES)
    return list(filter(None, found))
