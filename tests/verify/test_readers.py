from contextlib import suppress
from random import Random

import pytest

from archwheel.errors import InputError
from tests.binary.samples import patched
from tests.verify.readers import READERS, valid_inputs


@pytest.mark.parametrize("kind", READERS)
def test_damage_gives_a_refusal_or_a_result(theirs, kind):
    valid, random = valid_inputs(theirs / "hopper.so")[kind], Random(kind)
    READERS[kind](valid)
    places = [at for at, byte in enumerate(valid) if byte]
    for at in random.choices(places, k=40):
        for damaged in valid[:at], patched(valid, at, random.randbytes(1)):
            with suppress(InputError):
                READERS[kind](damaged)
