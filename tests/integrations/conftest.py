import pytest

from benchmarks.gpt_oss_checkpoint import TINY, write_checkpoint

# These need vLLM, and `nox -s vllm` names them.
collect_ignore = ["vllm"]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt-oss")
    write_checkpoint(folder, TINY)
    return folder
