"""Compute capabilities and the table of what is known about each."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Sm(NamedTuple):
    """A compute capability. It need not be in the table: future GPUs have one too."""

    major: int
    minor: int

    @classmethod
    def from_number(cls, number: int) -> "Sm":
        """86 is 8.6, as nvcc and fatbins write it."""
        return cls(*divmod(number, 10))

    @classmethod
    def from_dotted(cls, text: str) -> "Sm":
        """Reads our own spelling, "8.6". What users type goes through the list parser."""
        major, minor = text.split(".")
        return cls(int(major), int(minor))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


# CUDA 13 gave Jetson Thor a new number.
RENAMED = {Sm(10, 1): Sm(11, 0)}
_RETIRED_TEGRAS = (32, 53, 62, 72)


@dataclass(frozen=True)
class SmInfo:
    """One row of sms.toml, which explains the fields."""

    name: str
    cards: tuple[str, ...]
    toolkit: tuple[int, ...]
    shared_kib: int
    family: str | None = None
    specific: bool = False
    fat: bool = False
    jetson: bool = False
    cpu: str | None = None
    series: str = ""

    @property
    def shared_bytes(self) -> int:
        return self.shared_kib * 1024


@cache
def sm_table() -> Mapping[Sm, SmInfo]:
    """Every known SM, in ascending order."""
    rows = tomllib.loads(Path(__file__).with_name("sms.toml").read_text("utf-8"))
    table = {}
    for dotted, row in rows.items():
        row["cards"] = tuple(row["cards"])
        row["toolkit"] = tuple(int(part) for part in row["toolkit"].split("."))
        table[Sm.from_dotted(dotted)] = SmInfo(**row)
    return dict(sorted(table.items()))


@cache
def tegra_sms() -> frozenset[Sm]:
    """The GPUs of NVIDIA's embedded chips, whose cubins run on no other GPU."""
    current = [sm for sm, info in sm_table().items() if info.jetson]
    return frozenset([*current, *RENAMED, *map(Sm.from_number, _RETIRED_TEGRAS)])
