import json

import pytest

from archwheel.errors import InputError
from archwheel.formats.manifest import BuiltStack, Manifest

STACK = BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11")


@pytest.mark.parametrize("key", vars(STACK))
def test_a_stack_field_that_is_not_text_is_named(key):
    document = json.loads(Manifest("1.0", "linux_x86_64", STACK, (), {}).to_json())
    assert Manifest.from_json(json.dumps(document)).stack == STACK
    document["stack"][key] = 13.0
    with pytest.raises(InputError, match=f"is damaged.*{key} is not text"):
        Manifest.from_json(json.dumps(document))
