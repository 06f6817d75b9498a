"""The commands that messages print as their fix. Standard library only.

None of them asks an installer for a bare `archwheel`: on a public registry, that name may be
somebody else's.
"""

import platform
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from itertools import takewhile
from pathlib import Path

from archwheel import __version__
from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError
from archwheel.formats.local_version import LocalVersion, slice_name
from archwheel.project.stacks import Stack, find_stack, published_stack
from archwheel.project.table import kernel_table
from archwheel.runtime.fit import numbers
from archwheel.runtime.index_url import INDEX_VARIABLE, known_index, without_credentials
from archwheel.runtime.installers import Installer, assumed_installer, find_installer

_ASSEMBLER_FOLDER = "~/.cache/archwheel/ptxas"


def wheel_fix(
    sms: Iterable[Sm],
    torch_cuda: str | None = None,
    *,
    replace_torch: bool = False,
    reinstall: bool = False,
    name_arch: bool = False,
) -> str:
    """The command that brings a wheel for `sms`: from the index if one is known, else a build.

    `archwheel install` finds every local GPU by itself; `name_arch` is for GPUs that are elsewhere.
    """
    try:
        index = known_index("archwheel")
    except InputError:
        index = None
    if index is None:
        return build_command(sms, torch_cuda, replace_torch=replace_torch, reinstall=reinstall)
    words = ["--arch", arch_list(sms)] if name_arch else []
    words += ["--replace-torch"] * replace_torch + ["--reinstall"] * reinstall
    return install_command(index, *words)


def install_command(index: str, *words: str) -> str:
    # Messages end up in logs and bug reports, so they hold no password.
    shown = shlex.quote(index) if index == without_credentials(index) else f'"${INDEX_VARIABLE}"'
    names = list(takewhile(lambda word: not word.startswith("--"), words))
    start, options = shlex.join(["install", *names]), shlex.join(words[len(names) :])
    return f"{archwheel_command()} {start} --index {shown} {options}".rstrip()


def build_command(
    sms: Iterable[Sm],
    torch_cuda: str | None = None,
    *,
    replace_torch: bool = False,
    reinstall: bool = False,
) -> str:
    """Builds a wheel for `sms` on the CUDA line of `torch_cuda` if it can, and installs it."""
    sms = sorted(set(sms))
    line = published_stack(int(torch_cuda.split(".")[0])) if torch_cuda else None
    stack = next(
        (each for each in (line, find_stack()) if each and compiles(each, sms)),
        find_stack("newest"),
    )
    build = ["nox", "-s", "build", "--", "--arch", arch_list(sms)]
    build += [] if stack == find_stack() else ["--stack", stack.name]
    label = str(LocalVersion(stack.name, slice_name(sms)))
    if without_kernels(sms):
        build.append("--allow-fallback")
        label += ".x*"
    wheel = f"dist/archwheel-{__version__}+{label}-*_{platform.machine()}.whl"
    installer = _installer()
    options = installer.reinstall("archwheel") if reinstall else []
    if replace_torch or (torch_cuda and stack != line):
        options = [torch_pin(stack.torch)]
    install = shlex.join([*installer.install, *options])
    return f"{shlex.join(build)} && {install} {wheel}  # in archwheel's source folder"


def project_build_command(
    name: str, sms: Iterable[Sm], torch: str | None, torch_cuda: str | None
) -> str:
    """Builds any project for `sms` and that torch, else that CUDA line's, and installs the wheel.

    From a folder: on a public registry, a private project's name may be somebody else's.
    """
    build = ["build", ".", "--arch", arch_list(sms)]
    line = published_stack(int(torch_cuda.split(".")[0])) if torch_cuda else None
    if line and line != find_stack():
        build += ["--stack", line.name]
    if torch:
        build += ["--torch", ".".join(map(str, numbers(torch)))]
    install = installer_command(*([f"torch=={torch}"] if torch else []))
    built = f"{archwheel_command()} {shlex.join(build)}"
    return f'wheel=$({built}) && {install} "$wheel"  # in the source folder of {name}'


def without_kernels(sms: Iterable[Sm]) -> list[Sm]:
    """Those on which some op has no kernel, whatever a wheel is built for."""
    ops = kernel_table().values()
    return [sm for sm in sms if not all(op.variants_for(sm) for op in ops)]


def compiles(stack: Stack, sms: Iterable[Sm]) -> bool:
    return all(sm in sm_table() and sm_table()[sm].toolkit <= stack.cuda for sm in sms)


def torch_fix(release: str, *, reinstall: bool = False) -> str:
    """Installs that release of torch. With `reinstall`, its CUDA libraries come afresh too."""
    options = ["--force-reinstall"] if reinstall else []
    return installer_command(*options, torch_pin(release))


def installer_command(*words: str) -> str:
    return shlex.join([*_installer().install, *words])


def torch_pin(release: str) -> str:
    """A requirement that only the registry's own build of that release meets."""
    try:
        other_build = version("torch").startswith(f"{release}+")
    except (PackageNotFoundError, AttributeError, KeyError):
        other_build = False
    # An installed 2.11.0+cpu satisfies ==2.11.0.
    return f"torch==={release}" if other_build else f"torch=={release}"


def assembler_fix(variable: str, sm: Sm) -> str:
    """Gives Triton a ptxas that knows `sm`. Triton itself stays at the version that torch pins."""
    stack = find_stack("default" if compiles(find_stack(), [sm]) else "newest")
    compiler = "nvidia-cuda-nvcc"
    if compiles(stack, [sm]):
        compiler = next(pin for pin in stack.pypi if pin.startswith(compiler))
    # In a folder of its own, since its dependencies would replace torch's CUDA libraries.
    install = installer_command("--no-deps", "--upgrade", compiler)
    ptxas = f"{_ASSEMBLER_FOLDER}/nvidia/cu{stack.cuda[0]}/bin/ptxas"
    return f"{install} --target {_ASSEMBLER_FOLDER} && export {variable}={ptxas}"


def archwheel_command() -> str:
    """How to start this installation: `archwheel` on PATH may belong to another environment."""
    found = shutil.which("archwheel")
    if found and Path(found).parent == Path(sysconfig.get_path("scripts")):
        return "archwheel"
    return shlex.join([sys.executable, "-m", "archwheel"])


def _installer() -> Installer:
    return find_installer() or assumed_installer("pip")


def arch_list(sms: Iterable[Sm]) -> str:
    return ";".join(map(str, sorted(set(sms))))
