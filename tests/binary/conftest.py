from functools import partial

import pytest

from tests.binary.samples import compile_bodies


@pytest.fixture(scope="session")
def bodies(made_once, toolkit):
    return made_once("bodies", partial(compile_bodies, toolkit))
