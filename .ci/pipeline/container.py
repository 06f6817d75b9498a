"""One job's wheels, from one run of cibuildwheel."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import contextmanager, suppress
from pathlib import Path

from archwheel.build.pack import deliver
from archwheel.build.process import say
from archwheel.build.toolkit import pinned_toolkit
from archwheel.cache import cache_folder
from archwheel.errors import ToolchainError
from archwheel.folders import make_folder
from archwheel.project.stacks import find_stack
from pipeline.release import ROOT, wheel_names


def build(stack_name: str, cpu: str, out: Path, dry_run: bool) -> None:
    stack = find_stack(stack_name)
    names = wheel_names(stack.name, cpu)
    print(*names, sep="\n", flush=True)
    if dry_run:
        _cibuildwheel(environment(stack.name, cpu, out), "--print-build-identifiers")
        return
    make_folder(out, "--out")
    make_folder(cache_folder(), "ARCHWHEEL_CACHE")
    # The images have no conda client, so a toolkit from conda-forge is fetched out here.
    if stack.conda:
        pinned_toolkit(stack)
    with tempfile.TemporaryDirectory(prefix="release-", dir=cache_folder()) as staging:
        with _handing_the_cache_back(cpu):
            _cibuildwheel(environment(stack.name, cpu, Path(staging)), f"--output-dir={staging}")
        for name in names:
            deliver(Path(staging, name), out)


def environment(stack: str, cpu: str, slices: Path) -> dict[str, str]:
    """cibuildwheel takes one wheel from a build, so the slices leave through the mount."""
    cache = cache_folder()
    settings = [f"stack={stack}", f"release={slices}", f"build-dir={cache}/build"]
    variables = {"ARCHWHEEL_CACHE": cache, "SCCACHE_DIR": cache / "sccache"}
    passed = [name for name in os.environ if name.startswith("SCCACHE_") and name not in variables]
    arguments = f"create_args: {shlex.quote(_mount())}; disable_host_mount: true"
    return {
        "CIBW_ARCHS": cpu,
        "CIBW_CONFIG_SETTINGS": shlex.join(settings),
        "CIBW_CONTAINER_ENGINE": f"{_engine()}; {arguments}",
        "CIBW_ENVIRONMENT": " ".join(f"{k}={shlex.quote(str(v))}" for k, v in variables.items()),
        "CIBW_ENVIRONMENT_PASS_LINUX": " ".join([*passed, "MAX_JOBS"]),
    }


def _engine() -> str:
    return os.environ.get("CIBW_CONTAINER_ENGINE", "docker").partition(";")[0].strip()


def _mount() -> str:
    """The cache has one path inside and outside: conda packages hold their own path."""
    return f"--volume={cache_folder()}:{cache_folder()}"


def _cibuildwheel(settings: dict[str, str], option: str) -> None:
    command = [sys.executable, "-m", "cibuildwheel", "--platform=linux"]
    command += ["--config-file=cibuildwheel.toml", option]
    # The audit must install the verifier for itself, not find this checkout on its path.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, env=inherited | settings, cwd=ROOT).returncode:
        raise ToolchainError(
            "cibuildwheel did not build the wheels; see its output above. With no container "
            "engine, `nox -s release -- --no-index` builds the same ones"
        )


@contextmanager
def _handing_the_cache_back(cpu: str) -> Iterator[None]:
    """What the container's root writes, only a container's root can give to the user."""
    from cibuildwheel.util.resources import PINNED_DOCKER_IMAGES

    images = ConfigParser(inline_comment_prefixes="#")
    images.read(PINNED_DOCKER_IMAGES)
    cache = cache_folder()
    command = [_engine(), "run", "--rm", _mount(), images[cpu]["manylinux_2_28"]]
    command += ["chown", "--recursive", "--no-dereference", f"--reference={cache}", str(cache)]
    try:
        yield
    finally:
        if _has_other_owners(cache):
            with suppress(FileNotFoundError):
                subprocess.run(command)
        if _has_other_owners(cache):
            mend = shlex.join(["sudo", "chown", "-R", str(cache.stat().st_uid), str(cache)])
            say(f"warning: some of the cache belongs to another user; run {mend}")


def _has_other_owners(folder: Path) -> bool:
    owner = folder.stat().st_uid
    return any(
        Path(parent, name).lstat().st_uid != owner
        for parent, folders, files in os.walk(folder)
        for name in folders + files
    )
