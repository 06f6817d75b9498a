"""The build backend, for `pip install .`, the sdist and git URLs.

A wheel is compiled for `-C arch=LIST`, else TORCH_CUDA_ARCH_LIST, else this machine's GPUs. With
none of them it is the tools alone, and nothing is fetched for it.
"""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from scikit_build_core import build as tools_backend

from archwheel.build.metadata import FLAVOUR, Flavour, runtime_requirements
from archwheel.build.plan import Plan, make_plan
from archwheel.build.plan_report import plan_text
from archwheel.build.process import say
from archwheel.build.request import Request
from archwheel.build.source import SourceTree
from archwheel.errors import ArchwheelError, InputError, ToolchainError

ConfigSettings = Mapping[str, str | list[str]] | None

_FLAGS = ("allow-fallback", "manylinux", "no-compiler-cache", "local-version")
_KEYS = ("arch", "ops", "stack", "platform", "toolkit", "nvcc-flags", "build-dir", *_FLAGS)
_TRUTH = {"": True, "1": True, "true": True, "yes": True, "on": True} | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class _Settings:
    def __init__(self, given: ConfigSettings) -> None:
        self._values: dict[str, list[str]] = {}
        for spelling, value in (given or {}).items():
            key = spelling.strip().lstrip("-").lower().replace("_", "-")
            if key in ("slice", "out"):
                raise InputError(f"-C {key} does not suit an installer; use nox -s build for it")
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

    def plan(self) -> Plan | None:
        """None for the tools alone."""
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
        # An option that is about kernels must not end in a wheel without any.
        if request.tools_only or (request.arch_source() is None and not self._values):
            return None
        return make_plan(request, _source().ops)


def _source() -> SourceTree:
    return SourceTree(Path.cwd().resolve())


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except (ArchwheelError, OSError) as error:
        say(f"archwheel: {error}")
        if isinstance(error, InputError):
            say("With pip or uv, an option --NAME VALUE is written -C NAME=VALUE (or =true).")
        raise SystemExit(getattr(error, "exit_code", ToolchainError.exit_code)) from None


@_without_traceback()
def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    """The verifier's needs, and installers to fetch the toolchain.

    torch is not among them: a build requirement would bring its gigabytes of dependencies.
    """
    return [*runtime_requirements(), "uv", "pip"] if _Settings(config_settings).plan() else []


@_without_traceback()
def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings = None
) -> str:
    settings = _Settings(config_settings)
    plan = settings.plan()
    flavour = Flavour()
    if plan is not None:
        local = f"+{plan.whole.local_version}" if settings.flag("local-version") else ""
        flavour = Flavour(flavour.version + local, plan.stack.min_torch)
    previous = FLAVOUR.set(flavour)
    try:
        return tools_backend.prepare_metadata_for_build_wheel(metadata_directory)
    finally:
        FLAVOUR.reset(previous)


@_without_traceback()
def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    settings = _Settings(config_settings)
    plan = settings.plan()
    if plan is None:
        say("archwheel: building the tools alone; for the kernels, add -C arch=LIST")
        return tools_backend.build_wheel(wheel_directory)

    # It needs the verifier's dependencies, which are installed only when compiling.
    from archwheel.build.wheels import Workspace, build_wheels

    source, build_folder = _source(), settings.text("build-dir")
    local_versions = settings.flag("local-version")
    say(plan_text(plan, source.version, local_versions=local_versions))
    workspace = Workspace(
        source,
        out=Path(wheel_directory).absolute(),
        build_folder=Path(build_folder).expanduser() if build_folder else None,
        compiler_cache=not settings.flag("no-compiler-cache"),
    )
    (wheel,) = build_wheels(plan, workspace, local_versions=local_versions)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    return tools_backend.build_sdist(sdist_directory)


@_without_traceback()
def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    """The tools alone: a library beside sources that change would not stay verified."""
    if config_settings and _Settings(config_settings).plan():
        raise InputError("an editable install has the tools alone; leave out -e to compile kernels")
    say("archwheel: an editable install has the tools alone")
    return tools_backend.build_editable(wheel_directory)
