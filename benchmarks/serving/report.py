"""The results, as a Markdown table that grows a row at a time, and as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

OURS, STOCK = "archwheel", "stock"


class Report:
    """Writes after every row, so that a run which is cut short keeps what it measured."""

    def __init__(self, setting: Mapping[str, object], sides: Sequence[str], path: Path | None):
        self._sides, self._path = sides, path
        self._data: dict[str, Any] = {"schema": 1, **setting, "rows": {}}
        print(", ".join(f"{name} {value}" for name, value in setting.items()), end="\n\n")
        _print_row("", *sides, "gain on stock", "on the best other")
        _print_row("---", *["--:"] * (len(sides) + 2))

    def row(self, label: str, values: Mapping[str, float], *, better: int = 0) -> None:
        """`better` is 1 where more is better, -1 where less is, and 0 for a row without gains."""
        gains = ["", ""]
        if better and OURS in values and STOCK in values:
            over = {side: (values[OURS] / value) ** better for side, value in values.items()}
            del over[OURS]
            gains = [f"{over[STOCK]:.2f}x", f"{min(over.values()):.2f}x"]
        cells = [_number(values[side]) if side in values else "failed" for side in self._sides]
        _print_row(label, *cells, *gains)
        self.keep("rows", {**self._data["rows"], label: values})

    def keep(self, key: str, value: object) -> None:
        self._data[key] = value
        if self._path:
            self._path.write_text(json.dumps(self._data, indent=1))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
