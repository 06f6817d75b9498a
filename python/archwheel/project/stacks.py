"""Reads stacks.toml, which explains the fields. Standard library only."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from archwheel.errors import InputError


@dataclass(frozen=True)
class Stack:
    name: str
    cuda: tuple[int, ...]
    torch: str
    triton: str
    min_torch: str
    min_driver: int
    published: bool
    cpus: tuple[str, ...]
    pypi: tuple[str, ...]
    conda: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()

    @property
    def cudart(self) -> str:
        """The pin of the CUDA runtime, which a cross build also fetches for the other CPU."""
        return next(pin for pin in self.pypi if pin.startswith("nvidia-cuda-runtime"))


@cache
def lock() -> Mapping[str, Any]:
    """The whole file."""
    return tomllib.loads(Path(__file__).with_name("stacks.toml").read_text("utf-8"))


@cache
def stack_table() -> Mapping[str, Stack]:
    """The stacks by name, in order of preference."""
    table = {}
    for name, row in lock()["stacks"].items():
        lists = {key: tuple(value) for key, value in row.items() if isinstance(value, list)}
        table[name] = Stack(name, **row | lists | {"cuda": tuple(map(int, row["cuda"].split(".")))})
    return table


def find_stack(name: str = "default") -> Stack:
    """By its name, by its CUDA version, or as "default" or "newest"."""
    key = name.strip().lower()
    if key in ("default", "newest"):
        key = lock()[key]
    label = "cu" + key.removeprefix("cuda").removeprefix("cu").replace(".", "")
    if label not in stack_table():
        choices = ", ".join([*stack_table(), "default", "newest"])
        raise InputError(f"there is no stack {name!r}; choose from {choices}")
    return stack_table()[label]


def published_stack(cuda_major: int) -> Stack | None:
    """The stack whose wheels serve a torch that was built for this CUDA line."""
    stacks = stack_table().values()
    return next((each for each in stacks if each.published and each.cuda[0] == cuda_major), None)
