"""What a name, a requirement or a lock file stands for, where that depends on the machine."""

import platform
import sys
from dataclasses import dataclass

from packaging import markers, tags

CPUS = ("x86_64", "aarch64")

# The newest that uv can resolve for.
_NEWEST_GLIBC_MINOR = 39
_OLD_SPELLINGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def cpu_named(text: str) -> str:
    """Takes Docker's spellings too, such as linux/arm64."""
    name = text.strip().lower().removeprefix("linux/").replace("-", "_")
    return {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}.get(name, name)


@dataclass(frozen=True)
class Selection:
    # By default, this Python on this machine.
    python: tuple[int, ...] | None = None
    cpu: str | None = None
    # By default a requirement brings its dependencies, and an installed distribution does not.
    # With True, a bare name means the installed distribution even beside a folder of that name.
    with_dependencies: bool | None = None
    # Extras and dependency groups of a lock file.
    extras: tuple[str, ...] = ()
    # "pip" or "uv". By default, the one that has index settings.
    installer: str | None = None

    def __str__(self) -> str:
        return f"Python {self.python_version} on {self.machine}"

    @property
    def is_this_machine(self) -> bool:
        return self.python is None and self.cpu is None

    @property
    def python_version(self) -> str:
        return ".".join(map(str, (self.python or sys.version_info[:2])[:2]))

    @property
    def machine(self) -> str:
        return self.cpu or platform.machine()

    @property
    def platforms(self) -> list[str]:
        """The best first. A machine that is only stated has a new glibc."""
        if self.is_this_machine:
            return list(tags.platform_tags())
        names: list[str] = []
        for minor in range(_NEWEST_GLIBC_MINOR, 4, -1):
            names += filter(None, [f"manylinux_2_{minor}", _OLD_SPELLINGS.get(minor)])
        return [f"{name}_{self.machine}" for name in (*names, "linux")]

    @property
    def tags(self) -> list[tags.Tag]:
        if self.is_this_machine:
            return list(tags.sys_tags())
        version = (self.python or sys.version_info[:2])[:2]
        python = f"cp{version[0]}{version[1]}"
        return [
            *tags.cpython_tags(version, [python], self.platforms),
            *tags.compatible_tags(version, python, self.platforms),
        ]

    @property
    def markers(self) -> markers.Environment:
        found = markers.default_environment()
        found["platform_machine"] = self.machine
        if self.python:
            found["python_version"] = self.python_version
            # By default its last bug-fix release, which meets a bound such as ">=3.11.4".
            found["python_full_version"] = ".".join(map(str, (*self.python, 99)[:3]))
            found["implementation_version"] = found["python_full_version"]
        return found
