"""Reads kernels.toml, which explains the fields. Standard library only."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError

# Names become C++ namespaces, and must fit the fields of `Variant` in csrc/common/variant.h.
_OP_NAME = re.compile(r"[a-z][a-z0-9_]{0,30}")
_VARIANT_NAME = re.compile(r"[a-z][a-z0-9_]{0,14}")
_SOURCE = re.compile(r"[\w-]+(/[\w-]+)*\.(cu|cpp)")


@dataclass(frozen=True)
class Variant:
    name: str
    sources: tuple[str, ...]
    min_sm: Sm
    max_sm: Sm | None = None
    suffix: str = ""
    portable: bool = False

    def serves(self, sm: Sm) -> bool:
        """Whether it can be compiled for `sm`."""
        if sm < self.min_sm or (self.max_sm is not None and sm > self.max_sm):
            return False
        if not self.suffix:
            return True
        info = sm_table().get(sm)
        return info is not None and bool(info.specific if self.suffix == "a" else info.family)


@dataclass(frozen=True)
class Op:
    name: str
    sources: tuple[str, ...]
    variants: tuple[Variant, ...]  # best first

    def variants_for(self, sm: Sm) -> list[Variant]:
        """Empty when no kernel exists for this GPU, whatever a wheel was built for."""
        return [variant for variant in self.variants if variant.serves(sm)]

    @property
    def all_sources(self) -> list[str]:
        return [*self.sources, *(source for each in self.variants for source in each.sources)]


def kernel_table(path: Path | None = None) -> Mapping[str, Op]:
    """The ops by name, from `path` or from the table in this package."""
    path = path or Path(__file__).parents[1] / "kernels.toml"
    try:
        rows = tomllib.loads(path.read_text("utf-8-sig"))["ops"]
        table = {name: _read_op(name, row) for name, row in rows.items()}
        _refuse_repeats([source for op in table.values() for source in op.all_sources], "source")
    except KeyError as error:
        raise InputError(f"{path}: an entry lacks the key {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: {error}") from error
    return table


def _read_op(name: str, row: dict[str, Any]) -> Op:
    _check_entry(name, _OP_NAME, row, {"sources", "variants"})
    variants = tuple(map(_read_variant, row["variants"]))
    _refuse_repeats([variant.name for variant in variants], f"{name}'s variant")
    return Op(name, tuple(row["sources"]), variants)


def _read_variant(row: dict[str, Any]) -> Variant:
    name = row["name"]
    _check_entry(name, _VARIANT_NAME, row, set(Variant.__dataclass_fields__))
    limits = {key: _read_sm(name, key, row[key]) for key in ("min_sm", "max_sm") if key in row}
    variant = Variant(
        name=name,
        sources=tuple(row["sources"]),
        min_sm=limits["min_sm"],
        max_sm=limits.get("max_sm"),
        suffix=row.get("suffix", ""),
        portable=row.get("portable", False),
    )
    if variant.suffix not in ("", "a", "f"):
        raise ValueError(f'{name}: suffix must be "a" or "f", not {variant.suffix!r}')
    if variant.portable and (variant.suffix or variant.max_sm):
        raise ValueError(f"{name}: a portable variant can have neither a suffix nor a max_sm")
    if not any(map(variant.serves, sm_table())):
        raise ValueError(f"{name} serves no SM; check min_sm, max_sm and suffix")
    return variant


def _read_sm(name: str, key: str, value: object) -> Sm:
    if not re.fullmatch(r"\d+\.\d", str(value)):
        raise ValueError(f'{name}: {key} must be an SM such as "9.0", not {value!r}')
    return Sm.from_dotted(str(value))


def _check_entry(name: str, pattern: re.Pattern[str], row: dict[str, Any], keys: set[str]) -> None:
    if not pattern.fullmatch(name):
        raise ValueError(f"the name {name!r} must match {pattern.pattern}")
    if unknown := sorted(set(row) - keys):
        raise ValueError(f"{name}: unknown key {unknown[0]!r}; use {', '.join(sorted(keys))}")
    sources = row["sources"]
    if not isinstance(sources, list) or not sources or not all(map(_SOURCE.fullmatch, sources)):
        raise ValueError(f"{name}: sources must list .cu and .cpp files under csrc/")


def _refuse_repeats(names: list[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{what} {name} is listed {count} times; list it once")
