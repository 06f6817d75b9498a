"""Checks a table against schema.json. Standard library only, as a build's first hook has no more.

It knows just the keywords that the schema uses, and words each fault for someone editing TOML.
"""

import difflib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any

SCHEMA_PATH = Path(__file__).with_name("schema.json")

Place = tuple[str | int, ...]
Rule = dict[str, Any]

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a table"),
    "array": ((list,), "a list"),
    "string": ((str,), "text in quotes"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
}


class Fault(ValueError):
    """What is wrong at one place of a table."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


@cache
def schema() -> Rule:
    return dict(json.loads(SCHEMA_PATH.read_text("utf-8")))


def checked(value: Any, rule: Rule, place: Place) -> Any:
    """`value`, with its keys spelt as in the schema and with a list wherever one may stand."""
    rule = _resolved(rule)
    _check_value(value, rule, place)
    if isinstance(value, dict):
        return _checked_table(value, rule, place)
    if isinstance(value, list):
        return [checked(item, rule["items"], (*place, at)) for at, item in enumerate(value)]
    return [checked(value, rule["items"], place)] if "items" in rule else value


def suggestion(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    close = close or [each for each in choices if each in word.lower() or word.lower() in each]
    return f"did you mean {' or '.join(close)}?" if close else f"choose from {', '.join(choices)}"


def _resolved(rule: Rule) -> Rule:
    if "$ref" not in rule:
        return rule
    target = schema()
    for step in rule["$ref"].split("/")[1:]:
        target = target[step]
    return _resolved(target)


def _check_value(value: Any, rule: Rule, place: Place) -> None:
    if "enum" in rule and (isinstance(value, bool) or value not in rule["enum"]):
        choices = " or ".join(json.dumps(each) for each in rule["enum"] if each != "")
        raise Fault(place, f"must be {choices}, not {value!r}")
    names = rule.get("type", [])
    kinds = [_TYPES[name] for name in ([names] if isinstance(names, str) else names)]
    fits = not kinds or any(type(value) in types for types, _ in kinds)
    if fits and "pattern" in rule:
        fits = bool(re.fullmatch(rule["pattern"], str(value)))
    if not fits:
        wanted = rule.get("title") if "pattern" in rule else None
        wanted = wanted or " or ".join(words for _, words in kinds)
        raise Fault(place, f"must be {wanted}, not {value!r}")
    if value in ([], {}) and ("minItems" in rule or "minProperties" in rule):
        raise Fault(place, "is empty; list at least one")


def _checked_table(table: dict[str, Any], rule: Rule, place: Place) -> dict[str, Any]:
    known, rows = rule.get("properties", {}), {}
    for key, value in table.items():
        here, name = (*place, key), key.replace("-", "_")
        if rule["additionalProperties"]:
            _check_value(key, rule["propertyNames"], here)
            rows[key] = checked(value, rule["additionalProperties"], here)
        elif name not in known:
            raise Fault(here, f"is an unknown key; {_home_of(name) or suggestion(name, [*known])}")
        elif name in rows:
            raise Fault(here, "is given twice; keep one")
        else:
            rows[name] = checked(value, known[name], here)
    for name in rule.get("required", ()):
        if name not in rows:
            raise Fault(place, f"lacks the key {name}; add it")
    return rows


def _home_of(key: str) -> str | None:
    """In TOML, a key added at the end of a file lands in whichever table comes last."""
    definitions = schema()["$defs"]
    homes = {"[tool.archwheel]": schema(), "an op": definitions["op"]}
    home = next((name for name, rule in homes.items() if key in rule["properties"]), None)
    return home and f"it belongs under {home}"
