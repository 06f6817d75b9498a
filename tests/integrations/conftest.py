import pytest
import torch

from benchmarks.gpt_oss_checkpoint import TINY, write_checkpoint

# These need vLLM, and `nox -s vllm` names them.
collect_ignore = ["vllm"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """On tensors this small, threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt-oss")
    write_checkpoint(folder, TINY)
    return folder


@pytest.fixture
def pretend_installed(tmp_path, monkeypatch):
    """Puts another version's record first on the path."""

    def pretend_installed(name, version):
        record = tmp_path / f"{name}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return pretend_installed
