import os

import pytest

from tests.build.toy_tree import AMBIENT, make_toy_tree


@pytest.fixture(autouse=True, scope="module")
def no_ambient_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in (*AMBIENT, *(name for name in os.environ if name.startswith("SCCACHE_"))):
            patch.delenv(name, raising=False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def fresh_tree(tmp_path):
    return make_toy_tree(tmp_path / "sourcés (v1.0)")
