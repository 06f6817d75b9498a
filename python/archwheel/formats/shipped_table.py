"""The table as a wheel carries it: every op, compiled or not. Standard library only."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.project.ops import Op, Variant

FORMAT_VERSION = 1
FILE_NAME = "table.json"


@dataclass(frozen=True)
class ShippedTable:
    name: str
    package: str
    namespace: str
    index: str | None
    stacks: Mapping[str, str]  # the one to build with, by torch's major version of CUDA
    ops: Mapping[str, Op]

    def to_json(self) -> str:
        ops = {name: _op_document(op) for name, op in self.ops.items()}
        return json.dumps({"schema": FORMAT_VERSION, **vars(self), "ops": ops}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "ShippedTable":
        try:
            document = json.loads(path.read_bytes())
            if document.pop("schema") == FORMAT_VERSION:
                ops = {name: _read_op(name, row) for name, row in document["ops"].items()}
                return cls(**document | {"ops": ops})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error!r}); reinstall its wheel") from error
        raise InputError(f"{path} has a newer format than {FORMAT_VERSION}; upgrade archwheel")


def _op_document(op: Op) -> dict[str, Any]:
    variants = [
        {
            "name": each.name,
            "min_sm": str(each.min_sm),
            "max_sm": each.max_sm and str(each.max_sm),
            "suffix": each.suffix,
            "features": each.features,
        }
        for each in op.variants
    ]
    return {"schema": op.schema, "fallback": op.fallback, "variants": variants}


def _read_op(name: str, row: dict[str, Any]) -> Op:
    variants = tuple(
        Variant(
            name=each["name"],
            sources=(),
            min_sm=Sm.from_dotted(each["min_sm"]),
            max_sm=each["max_sm"] and Sm.from_dotted(each["max_sm"]),
            suffix=each["suffix"],
            features=tuple(each.get("features", ())),
        )
        for each in row["variants"]
    )
    return Op(name, (), variants, fallback=row["fallback"], schema=row["schema"])
