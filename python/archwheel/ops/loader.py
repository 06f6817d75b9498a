"""Loads the compiled library once."""

from functools import cache
from pathlib import Path

from archwheel.runtime.choice import Setup
from archwheel.runtime.loader import load

_PACKAGE_FOLDER = Path(__file__).parents[1]


@cache
def setup() -> Setup:
    return Setup(**vars(load(_PACKAGE_FOLDER)))
