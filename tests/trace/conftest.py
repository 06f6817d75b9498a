import pytest

from tests.trace.samples import Compiler


@pytest.fixture(scope="session")
def compiler(toolkit, made_once, require_tool):
    return Compiler(toolkit, made_once, require_tool)
