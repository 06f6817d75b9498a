"""The GPU suite runs against the installed wheel, on the first visible GPU.

A test marked `op(NAME)` that takes `backend` runs once for each variant that the GPU can load.
Inputs and error bounds come from `archwheel.selftest.cases`.
"""

import pytest
import torch

from archwheel.ops.dispatcher import loadable_variants


def pytest_configure(config):
    config.addinivalue_line("markers", "op(name): gives `backend` each loadable variant of an op")


def variants(op):
    return loadable_variants(op, torch.device("cuda")) if torch.cuda.is_available() else []


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("op")
    if marker and "backend" in metafunc.fixturenames:
        names = [choice.variant for choice in variants(*marker.args)]
        metafunc.parametrize("backend", [f"cuda:{name}" for name in names], ids=names)


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    yield
    # A device fault must fail the test that caused it, and workers share the GPU's memory.
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
