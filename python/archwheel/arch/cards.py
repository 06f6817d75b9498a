"""NVIDIA's cards, by the names that people and nvidia-smi write."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from archwheel.arch.sm import Sm

# People leave these words of a name out.
_OPTIONAL = {
    "GT",
    "GTX",
    "RTX",
    "Quadro",
    "PRO",
    "Ada",
    "Blackwell",
    "Pascal",
    "Jetson",
    "AGX",
    "DGX",
}
# The next two are matched against a name's `_key`.
_MAKER = re.compile(r"(?:nvidia|geforce|tesla|grid|hgx|drive|dgx(?!spark))*")
_VARIANT = re.compile(
    r"(?:ti|super|d|v2|lhr|oem|fe|founders|laptop|notebook|mobile|embedded|gpu|with|maxq|design"
    r"|generation|workstation|server|edition|collectors|ceo|mega|active|nano|nx|nvgpu|devkit"
    r"|sxm\d?|pcie|nvl(?:\d\d?)?|dgxs|fhhl|xm|ac|ls|n|hbm\de?|/3e|pg\d{3}/\d{3}"
    r"|/?\d{1,3}(?:gb?|[qc])|/\d\d?b|mig\dg\.\d+gb(?:\+me)?){0,12}"
)


class Card(NamedTuple):
    name: str
    sm: Sm
    # The only CPU type that it comes with.
    cpu: str | None


@cache
def card_table() -> tuple[Card, ...]:
    rows = tomllib.loads(Path(__file__).with_name("cards.toml").read_text("utf-8"))
    return tuple(
        Card(name, Sm.from_dotted(sm), None if cpu == "any" else cpu)
        for sm, row in rows.items()
        for cpu, names in row.items()
        for name in names
    )


def cards_of(sm: Sm) -> list[Card]:
    return [card for card in card_table() if card.sm == sm]


def cards_named(text: str) -> list[Card]:
    """Every card that it may mean: one for "Tesla V100-SXM2-32GB", three for "RTX 6000"."""
    key = _key(text)
    key = key[maker.end() :] if (maker := _MAKER.match(key)) else key
    for end in range(min(len(key), 30), 0, -1):
        splits_a_number = key[end - 1 : end + 1].isdigit() and end < len(key)
        if key[:end] in _aliases() and not splits_a_number and _VARIANT.fullmatch(key[end:]):
            return _aliases()[key[:end]]
    return []


def cards_with_word(word: str) -> list[Card]:
    return [card for card in card_table() if word.lower() in card.name.lower().split()]


def _key(name: str) -> str:
    """Two numbers stay apart, so that the SMs "50 60" are no RTX 5060."""
    return re.sub(r"[\s_-]+", "", re.sub(r"(?<=\d)[\s_-]+(?=\d)", "/", name)).lower()


@cache
def _aliases() -> Mapping[str, list[Card]]:
    aliases: dict[str, list[Card]] = {}
    for card in card_table():
        for alias in set(_shortenings(card.name)):
            aliases.setdefault(alias, []).append(card)
    return aliases


def _shortenings(name: str) -> Iterator[str]:
    choices = [(word, "") if word in _OPTIONAL else (word,) for word in name.split()]
    for words in product(*choices):
        key = _key(" ".join(words))
        if not re.fullmatch(r"\d{1,3}|titan", key):
            yield key
