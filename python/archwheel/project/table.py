"""Reads a table's ops. schema.json explains the keys. Standard library only."""

import posixpath
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from archwheel.arch.sm import Sm, sm_table
from archwheel.errors import InputError
from archwheel.project.ops import Op, Variant
from archwheel.project.schema import Fault, Place, checked, schema

__all__ = ["Op", "Variant", "kernel_table"]

_VARIANT_KEYS = ("min_sm", "max_sm", "suffix", "portable", "nvcc_flags")
_PLANNED_FLAG = re.compile(r"--?(arch|gencode|code|gpu-architecture|gpu-code|generate-code)\b")
_SEPARATE_FLAG = re.compile(r"--?(rdc|dc|dlto|device-c|relocatable-device-code)\b(?!=false)")


def kernel_table(path: Path | None = None) -> Mapping[str, Op]:
    """The ops by name, from a file of [ops.NAME] tables. By default, this package's own."""
    path = path or Path(__file__).parents[1] / "kernels.toml"
    rule = schema() | {"properties": {"ops": schema()["properties"]["ops"] | {"type": "object"}}}
    with placing_faults(path):
        return read_ops(checked(read_toml(path), rule, ())["ops"], ("ops",))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


@contextmanager
def placing_faults(path: Path) -> Iterator[None]:
    """Turns a Fault into an error that names the file, the key and, if it is certain, the line."""
    try:
        yield
    except Fault as fault:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.place)
        key = "".join(steps).lstrip(".") or "the file"
        raise InputError(f"{path}{_line_of(fault.place, path)}: {key} {fault}") from None


def read_ops(rows: Mapping[str, dict[str, Any]], place: Place) -> dict[str, Op]:
    """From rows that have been checked against the schema."""
    return {name: _read_op(name, row, (*place, name)) for name, row in rows.items()}


def read_sources(row: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(posixpath.normpath(each.replace("\\", "/")) for each in row.get("sources", ()))


def read_flags(row: Mapping[str, Any], key: str, place: Place) -> tuple[str, ...]:
    try:
        flags = tuple(word for text in row.get(key, ()) for word in shlex.split(text))
    except ValueError as error:
        raise Fault((*place, key), f"cannot be split into flags: {error}") from error
    for flag in flags:
        if _PLANNED_FLAG.match(flag):
            advice = "min_sm, max_sm and suffix say which GPUs a source serves"
            raise Fault((*place, key), f"has {flag}; leave it out, since {advice}")
        if _SEPARATE_FLAG.match(flag):
            advice = "move device functions that sources share into a header"
            raise Fault((*place, key), f"has {flag}, but device code is not linked; {advice}")
    return flags


def _read_op(name: str, row: dict[str, Any], place: Place) -> Op:
    sources = read_sources(row)
    if "variants" in row:
        for key in filter(row.__contains__, _VARIANT_KEYS):
            raise Fault((*place, key), "belongs under each variant, since the op has variants")
        rows = enumerate(row["variants"])
        variants = tuple(_read_variant(each, (*place, "variants", at)) for at, each in rows)
    else:
        implied = {
            "name": "default",
            "min_sm": min(sm_table()),
            "portable": not row.get("suffix") and "max_sm" not in row,
        }
        variants, sources = (_read_variant(implied | row, place),), ()
    fallback = row.get("fallback")
    if fallback and ":" not in fallback:
        fallback = ":".join(fallback.rsplit(".", 1))
    optional = row.get("optional", fallback is not None)
    op = Op(
        name, sources, variants, optional, fallback, row.get("triton", False), row.get("schema")
    )
    _refuse_repeats((each.name for each in variants), "variant", place)
    _refuse_repeats(op.all_sources, "source", place)
    return op


def _read_variant(row: dict[str, Any], place: Place) -> Variant:
    variant = Variant(
        name=row["name"],
        sources=read_sources(row),
        min_sm=Sm.from_dotted(str(row["min_sm"])),
        max_sm=Sm.from_dotted(str(row["max_sm"])) if "max_sm" in row else None,
        suffix=row.get("suffix", ""),
        portable=row.get("portable", False),
        nvcc_flags=read_flags(row, "nvcc_flags", place),
        features=tuple(row.get("features", ())),
    )
    if variant.portable and (variant.suffix or variant.max_sm):
        raise Fault((*place, "portable"), "does not go with a suffix or a max_sm; leave it out")
    if not any(map(variant.serves, sm_table())):
        raise Fault(place, "serves no SM; check min_sm, max_sm and suffix")
    return variant


def _refuse_repeats(names: Iterable[str], what: str, place: Place) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Fault(place, f"has the {what} {name} {count} times; list it once")


def _line_of(place: Place, path: Path) -> str:
    """tomllib keeps no positions. So each like word is renamed in turn, until it is that key."""
    keys = [step for step in place if isinstance(step, str)]
    text = path.read_text("utf-8-sig")
    spelling = re.escape(keys[-1]).replace("_", "[-_]") if keys else "(?!)"
    for match in re.finditer(rf"(?<![\w-]){spelling}(?![\w-])", text):
        try:
            changed = tomllib.loads(f"{text[: match.end()]}0{text[match.end() :]}")
        except tomllib.TOMLDecodeError:
            continue
        if _has(changed, (*place[: len(place) - place[::-1].index(keys[-1]) - 1], f"{match[0]}0")):
            return f", line {text.count(chr(10), 0, match.start()) + 1}"
    return ""


def _has(value: Any, place: Place) -> bool:
    try:
        for step in place:
            value = value[step]
    except (LookupError, TypeError):
        return False
    return True
