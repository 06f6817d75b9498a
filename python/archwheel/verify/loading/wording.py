"""A cause in words, with its fix."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from archwheel.verify.loading.causes import Cause, Kind
from archwheel.verify.loading.families import torch_named
from archwheel.verify.loading.suppliers import suppliers
from archwheel.verify.names import demangle, inside_site
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment

# Each kind's problem code, and what the report's first lines say of it.
_KINDS = {
    Kind.OTHER_CPU: ("platform-tag", "it is built for another CPU"),
    Kind.OTHER_PYTHON: ("python-tag", "it is built for another Python"),
    Kind.NO_TORCH: ("library-not-found", "it does not load without torch"),
    Kind.TORCH_WITHOUT_CUDA: ("library-not-found", "it does not load with a torch for CPUs"),
    Kind.OTHER_CUDA: ("library-not-found", "it is built for another CUDA, and does not load"),
    Kind.NO_TOOLKIT: ("library-not-found", "it does not load, for lack of NVIDIA's libraries"),
    Kind.NO_LIBRARY: ("library-not-found", "it does not load, for lack of a library"),
    Kind.EXECUTABLE_STACK: ("executable-stack", "it does not load on glibc 2.41 and later"),
    Kind.OLD_LIBRARY: ("symbol-version", "it does not load, since a library is too old"),
    Kind.OTHER_ABI: ("undefined-symbol", "it is built for another C++ ABI, and does not load"),
    Kind.OTHER_TORCH: ("undefined-symbol", "it is built for another torch, and does not load"),
    Kind.PYTHON_SYMBOL: ("undefined-symbol", "it is built for another Python, and does not load"),
    Kind.OTHER_RELEASE: ("undefined-symbol", "it does not load, since a library is too old"),
    Kind.LEFT_OUT: ("undefined-symbol", "it does not load, since code was left out of it"),
    Kind.NAMED_CPU: ("platform-tag", "its name promises another CPU"),
    Kind.NAMED_GLIBC: ("platform-tag", "its name promises systems that it does not load on"),
    Kind.NAMED_PYTHON: ("python-tag", "its name promises Pythons that it does not load in"),
    Kind.NAMED_ABI: ("abi-tag", "its name promises another C++ ABI"),
    Kind.NAMED_CUDA: ("cuda-tag", "its name promises another CUDA"),
}
CODES = {kind: code for kind, (code, _) in _KINDS.items()}
GISTS = {kind: gist for kind, (_, gist) in _KINDS.items()}
NO_GPU_CODE = "none of its GPU code loads"

_LONGEST_SYMBOL = 120
_LINE_OF_LIBRARY = re.compile(
    r"lib(?:cudart|cublas\w*|nvrtc|nvJitLink|nvjpeg|npp\w+|cupti)\.so\.(\d+)"
)


def some(names: Sequence[str], most: int = 3) -> str:
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def numbers_in(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d{1,6}", version))]


def describe_for_torch(
    cause: Cause, owner: Distribution, environment: Environment
) -> tuple[str, str]:
    """The message, which is the same for every package that torch stops, and the gist."""
    torch = environment.distribution("torch") or owner
    why, fix = _why_and_fix(cause, f"{cause.needer} needs", torch, environment)
    gist = GISTS[cause.kind] if owner == torch else "torch does not load"
    return f"{torch} cannot load, nor can what uses it: {why}; {fix}", gist


def describe(
    cause: Cause, paths: Sequence[str], owner: Distribution, environment: Environment
) -> str:
    is_direct = cause.needer in map(posixpath.basename, paths)
    needs = (
        ("it needs" if len(paths) == 1 else "they need") if is_direct else f"{cause.needer} needs"
    )
    why, fix = _why_and_fix(cause, needs, owner, environment)
    libraries = some([*map(inside_site, paths)])
    if cause.kind.name.startswith("NAMED"):
        return f"{owner} {why}, in {libraries}; {fix}"
    return f"{libraries} cannot load: {why}; {fix}"


def _why_and_fix(
    cause: Cause, needs: str, owner: Distribution, environment: Environment
) -> tuple[str, str]:
    kind, wanted, present, _ = cause
    first, torch = wanted[0], environment.distribution("torch") or "the installed torch"
    its_torch = _torch_of(owner, environment.distribution("torch"))
    package = owner.name if owner.version else "it"
    undefined = f"{needs} {_symbol(first)}" + (f" and {len(wanted) - 1} more" * (len(wanted) > 1))
    match kind:
        case Kind.OTHER_CPU:
            return (
                f"built for {first}, and this Python is for {present}",
                f"install the {present} build",
            )
        case Kind.OTHER_PYTHON:
            return (
                f"built for Python {_python(first)}, and this is {_python(present)}",
                f"install the build of {package} for Python {_python(present)}",
            )
        case Kind.NO_TORCH:
            return (
                f"{needs} {first}, and torch is not installed",
                f"install {its_torch or 'torch'}",
            )
        case Kind.TORCH_WITHOUT_CUDA:
            return f"{needs} {first}, and {torch} has no CUDA", "install a CUDA build of torch"
        case Kind.OTHER_CUDA:
            if environment.torch_folder and owner.requirement("torch"):
                holder, other = torch, its_torch or f"a torch for {_cuda(first)}"
            else:
                holder, other = "this environment", f"the libraries of {_cuda(first)}"
            return (
                f"built for {_cuda(first)}; {needs} {some(wanted)}, and {holder} has {present}",
                _required(wanted, owner, environment)
                or f"install the build of {package} for {_cuda(present)}, or {other}",
            )
        case Kind.NO_TOOLKIT:
            return (
                f"{needs} {some(wanted)}, which no package here and no system folder has",
                _required(wanted, owner, environment)
                or "install NVIDIA's packages for that, or put their folder in LD_LIBRARY_PATH",
            )
        case Kind.NO_LIBRARY:
            if "libc.so.6" in wanted:
                return "built for glibc, and this system has musl", "use a glibc base image"
            return (
                f"{needs} {some(wanted)}, which the loader does not find",
                "install what is missing, or put its folder in LD_LIBRARY_PATH",
            )
        case Kind.EXECUTABLE_STACK:
            return (
                f"{needs} an executable stack, which glibc refuses from 2.41 on",
                f"upgrade {package}, or run `patchelf --clear-execstack {shlex.quote(first)}`",
            )
        case Kind.OLD_LIBRARY:
            newest = max(wanted, key=numbers_in)
            newer = "system" if newest.startswith("GLIBC_") else posixpath.basename(present)
            return (
                f"{needs} {newest}, and {present} is older",
                _required([posixpath.basename(present)], owner, environment, present)
                or f"use a newer {newer}, or a build of {package} that was made on an older system",
            )
        case Kind.OTHER_ABI:
            build = f"the cxx11abi{'FALSE' if present == 'old' else 'TRUE'} build of {package}"
            return (
                f"built for another C++ ABI; {undefined}, and {torch} has the {present} ABI",
                f"install {its_torch or build}, or build it against this torch",
            )
        case Kind.OTHER_TORCH:
            return (
                f"built for {its_torch or 'another torch'}; {undefined}, which {torch} lacks",
                f"install {its_torch or 'the torch that it was built with'}, "
                f"or a build of {package} for {torch}",
            )
        case Kind.PYTHON_SYMBOL:
            return (
                f"built for another Python; {undefined}, which Python {_python(present)} lacks",
                f"install the build of {package} for this Python",
            )
        case Kind.OTHER_RELEASE:
            return (
                f"{undefined}, which {present} lacks",
                _required([posixpath.basename(present)], owner, environment, present)
                or "upgrade that library, or keep its folder out of LD_LIBRARY_PATH",
            )
        case Kind.LEFT_OUT:
            return (
                f"{undefined}, which nothing defines, so a source or a library was left out",
                "build it again with that one, and link with -z defs to see such faults at once",
            )
        case Kind.NAMED_CPU:
            return (
                f"is tagged {present} but has {first} code",
                "tag it for that CPU, or build it again",
            )
        case Kind.NAMED_GLIBC:
            return (
                f"is tagged {present} but needs glibc {first}",
                f"older systems install it and fail, so tag it manylinux_{first.replace('.', '_')}",
            )
        case Kind.NAMED_PYTHON:
            return (
                f"is tagged {present} but has code that only Python {_python(first)} imports",
                f"use that Python, or tag it cp{first.rstrip('t')}-cp{first}",
            )
        case Kind.NAMED_ABI:
            return (
                f"says {present} but has the {first} ABI of libstdc++",
                "use a torch with that ABI, or build it with "
                f"-D_GLIBCXX_USE_CXX11_ABI={int(first == 'old')}",
            )
        case Kind.NAMED_CUDA:
            return (
                f"says {present} but needs {first}",
                f"use it with {_cuda(first)}, or build it again",
            )


def _required(
    libraries: Sequence[str], owner: Distribution, environment: Environment, at: str = ""
) -> str | None:
    """The fix, if `owner` says which packages bring them. `at` is where a wrong one was found."""
    packages = suppliers(libraries, owner, environment)
    if not packages or (at and environment.owner(at) is None):
        return None
    # NVIDIA's packages for two CUDA lines overwrite and remove each other's files.
    is_damaged = any(
        (installed := environment.distribution(canonicalize_name(each.name)))
        and each.specifier.contains(installed.version, True)
        for each in packages
    )
    pins = " ".join(f"'{each.name}{each.specifier}'" for each in packages)
    return f"{'reinstall' if is_damaged else 'install'} {pins}, as {owner.name} asks"


def _symbol(name: str) -> str:
    full = demangle(name)
    return full if len(full) <= _LONGEST_SYMBOL else full.partition("(")[0][:_LONGEST_SYMBOL]


def _python(tag: str) -> str:
    return f"3.{tag[1:]}" if tag else "here"


def _cuda(library: str) -> str:
    line = _LINE_OF_LIBRARY.match(library)
    return f"CUDA {line[1]}" if line else library


def _torch_of(owner: Distribution, installed: Distribution | None = None) -> str | None:
    """The torch that it asks for, unless that is the one that is there."""
    if named := torch_named(owner.version.partition("+")[2]):
        return None if installed and installed.version.startswith(named) else f"torch=={named}*"
    asked = owner.requirement("torch")
    if asked is None or (installed and asked.specifier.contains(installed.version, True)):
        return None
    return f"torch{asked.specifier}"
