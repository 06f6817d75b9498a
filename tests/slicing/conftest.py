import pytest

from tests.slicing.samples import LIBRARY, Maker, make_wheel


@pytest.fixture(scope="session")
def maker(toolkit, made_once, require_tool):
    return Maker(toolkit, made_once, require_tool)


@pytest.fixture
def wheel(maker, tmp_path):
    return make_wheel(tmp_path, {LIBRARY: maker.library(), "acme/__init__.py": "ANSWER = 42\n"})
