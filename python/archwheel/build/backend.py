"""A table project's build backend, for `pip install .`, the sdist and git URLs.

A wheel is compiled for `-C arch=LIST`, else TORCH_CUDA_ARCH_LIST, else this machine's GPUs. With
none of them it has no kernels, and nothing is fetched for it.
"""

import difflib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from archwheel.build.metadata import runtime_requirements
from archwheel.build.pack import packing_settings
from archwheel.build.plan import Plan, plan_project, plan_release, with_local
from archwheel.build.plan_report import plan_text
from archwheel.build.process import say
from archwheel.build.request import Request
from archwheel.errors import ArchwheelError, InputError, ToolchainError
from archwheel.project.reader import read_project
from archwheel.project.stacks import lock

ConfigSettings = Mapping[str, str | list[str]] | None

_FLAGS = ("allow-fallback", "manylinux", "no-compiler-cache", "local-version")
_KEYS = (
    "arch",
    "ops",
    "stack",
    "platform",
    "toolkit",
    "nvcc-flags",
    "build-dir",
    "release",
    *_FLAGS,
)
_TRUTH = {"": True, "1": True, "true": True, "yes": True, "on": True} | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class _Settings:
    def __init__(self, given: ConfigSettings) -> None:
        self.project = read_project(Path.cwd())
        self._values: dict[str, list[str]] = {}
        for spelling, value in (given or {}).items():
            key = spelling.strip().lstrip("-").lower().replace("_", "-")
            if key in ("slice", "out"):
                raise InputError(
                    f"-C {key} is for `archwheel build` or nox -s build, not for installers"
                )
            if key not in _KEYS:
                guesses = " or ".join(difflib.get_close_matches(key, _KEYS, n=1) or _KEYS)
                raise InputError(f"there is no config setting {spelling!r}; try {guesses}")
            self._values.setdefault(key, []).extend([value] if isinstance(value, str) else value)

    def text(self, key: str) -> str | None:
        return self._values[key][-1] if key in self._values else None

    def flag(self, key: str) -> bool:
        text = self.text(key)
        if text is not None and text.lower() not in _TRUTH:
            raise InputError(f"-C {key} is {text!r}; write true or false")
        return text is not None and _TRUTH[text.lower()]

    @property
    def local_versions(self) -> bool:
        return self.flag("local-version") or "release" in self._values

    def plan(self) -> Plan | None:
        """None for a wheel with no kernels."""
        request = Request(
            arch=self._values.get("arch", []),
            ops=self._values.get("ops", []),
            allow_fallback=self.flag("allow-fallback"),
            stack=self.text("stack") or "default",
            platform=self.text("platform"),
            toolkit=self.text("toolkit"),
            manylinux=self.flag("manylinux"),
            nvcc_flags=" ".join(self._values.get("nvcc-flags", [])),
            arch_option="-C arch",
        )
        if "release" in self._values:
            if request.arch or request.ops or request.nvcc_flags:
                raise InputError(
                    "-C release builds the table's list; leave out arch, ops and flags"
                )
            return plan_release(request, self.project)
        # An option that is about kernels must not end in a wheel without any.
        if request.tools_only or (request.arch_source() is None and not self._values):
            return None
        return plan_project(request, self.project)

    def pack(self, hook: str, folder: str) -> str:
        """Calls that hook of scikit-build-core, for a file with no kernels."""
        with TemporaryDirectory() as scratch:
            settings = packing_settings(self.project, Path(scratch))
            return str(getattr(import_module("scikit_build_core.build"), hook)(folder, settings))


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except (ArchwheelError, OSError) as error:
        say(f"archwheel: {error}")
        if isinstance(error, InputError):
            say("With pip or uv, an option --NAME VALUE is written -C NAME=VALUE (or =true).")
        raise SystemExit(getattr(error, "exit_code", ToolchainError.exit_code)) from None


def get_requires_for_build_sdist(config_settings: ConfigSettings = None) -> list[str]:
    """The packer, unless the project has named it among its build requirements."""
    pins = (pin for pin in lock()["tools"]["pypi"] if pin.startswith("scikit-build-core"))
    return [] if find_spec("scikit_build_core") else list(pins)


get_requires_for_build_editable = get_requires_for_build_sdist


@_without_traceback()
def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    """To compile, also the verifier's needs, and installers to fetch the toolchain.

    torch is not among them: a build requirement would bring its gigabytes of dependencies.
    """
    compiling = [*runtime_requirements(), "uv", "pip"] if _Settings(config_settings).plan() else []
    return [*get_requires_for_build_sdist(), *compiling]


@_without_traceback()
def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    settings = _Settings(config_settings)
    plan = settings.plan()
    folder = Path(
        metadata_directory, settings.pack("prepare_metadata_for_build_wheel", metadata_directory)
    )
    if plan is None:
        return folder.name

    # These need the verifier's dependencies, which are installed only when compiling.
    from archwheel.build.requirements import torch_requirement
    from archwheel.slicing.repack import changed_metadata

    name, version = folder.stem.split("-")
    version = with_local(version, plan.whole.local_version) if settings.local_versions else version
    requires = [torch_requirement(settings.project, plan)]
    metadata = folder / "METADATA"
    metadata.write_bytes(changed_metadata(metadata.read_bytes(), version, requires))
    return folder.rename(folder.with_name(f"{name}-{version}.dist-info")).name


@_without_traceback()
def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    settings = _Settings(config_settings)
    plan, project = settings.plan(), settings.project
    if plan is None:
        say(f"archwheel: building {project.name} with no kernels; for them, add -C arch=LIST")
        return settings.pack("build_wheel", wheel_directory)

    from archwheel.build.wheels import Workspace, build_wheels

    say(plan_text(plan, project.version, local_versions=settings.local_versions))
    build_folder, wheel_folder = settings.text("build-dir"), Path(wheel_directory).absolute()
    workspace = Workspace(
        project,
        out=Path(settings.text("release") or wheel_folder).expanduser().absolute(),
        build_folder=Path(build_folder).expanduser() if build_folder else None,
        compiler_cache=not settings.flag("no-compiler-cache"),
    )
    whole, *_ = build_wheels(plan, workspace, local_versions=settings.local_versions)
    return Path(shutil.move(whole, wheel_folder / whole.name)).name


@_without_traceback()
def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    return _Settings(None).pack("build_sdist", sdist_directory)


@_without_traceback()
def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    """With no kernels: a library beside sources that change would not stay verified."""
    settings = _Settings(config_settings)
    if config_settings and settings.plan():
        raise InputError("an editable install has no kernels; leave out -e to compile them")
    say("archwheel: an editable install has no kernels")
    return settings.pack("build_editable", wheel_directory)
