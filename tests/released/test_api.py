"""A program written against 0.1.0 keeps working.

api-0.1.0.json has every module of that release, and the callables of those that programs use.
A parameter is `name`, `name=` if it has a default, and `*name` if it is keyword-only.
"""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest

from archwheel._moved import MOVED

RELEASED = json.loads(Path(__file__).with_name("api-0.1.0.json").read_text())


@pytest.mark.parametrize("path", RELEASED)
def test_released_calls_still_bind(path):
    module = import_module(path)
    for name, words in RELEASED[path].items():
        function = getattr(module, name)
        if not words:
            continue
        signature = inspect.signature(function)
        every = {word.strip("*="): word for word in words.split()}
        positional = [key for key, word in every.items() if not word.startswith("*")]
        signature.bind(**every)
        signature.bind(**{key: word for key, word in every.items() if not word.endswith("=")})
        assert list(signature.parameters)[: len(positional)] == positional, name


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_path_gives_the_same_module(old, new):
    assert import_module(old) is import_module(new)
    assert import_module(new).__spec__.name == new
