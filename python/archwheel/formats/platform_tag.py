"""What a wheel's Linux platform tag promises."""

import re
from typing import NamedTuple

_TAG = re.compile(r"(?:manylinux_(\d+)_(\d+)|(linux|manylinux(?:1|2010|2014)))_(\w+)")
# PEP 600 keeps the older spellings as aliases.
_ALIASES = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


class LinuxTag(NamedTuple):
    cpu: str
    # The oldest that it admits. A plain `linux` tag names none.
    glibc: tuple[int, int] | None


def parse_linux_tag(platform: str) -> LinuxTag | None:
    """None for `any`, and for other systems' tags."""
    match = _TAG.fullmatch(platform)
    if match is None:
        return None
    major, minor, alias, cpu = match.groups()
    return LinuxTag(cpu, _ALIASES.get(alias) if alias else (int(major), int(minor)))
