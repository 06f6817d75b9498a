"""The GPU suite runs against the installed wheel, on the first visible GPU.

A test marked `op(NAME)` that takes `backend` runs once for each variant that the GPU can load.
With `mxfp8=True` it runs for those with 8-bit activations, and for the model of the 12.x one.
Inputs and error bounds come from `archwheel.selftest.cases`.
"""

import os
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest
import torch

from archwheel.errors import ToolchainError
from archwheel.formats.manifest import installed_manifest
from tests.gpu.model import VARIABLE, compile_model, load_model, pose_as_12x
from tests.gpu.variants import EvidenceRecorder, marked, tag_with_variants

HERE = Path(__file__).parent


def pytest_configure(config):
    config.addinivalue_line("markers", "op(name): gives `backend` each loadable variant of an op")
    asked_for = [Path(config.invocation_params.dir, path).resolve() for path in config.args]
    if asked_for != [HERE.resolve()] or config.option.collectonly or hasattr(config, "workerinput"):
        return
    # Whoever asks for this suite alone must not get a pass made of skips.
    if not torch.cuda.is_available():
        pytest.exit("the GPU suite needs an NVIDIA GPU that torch sees", ToolchainError.exit_code)
    if installed_manifest() is None:
        pytest.exit("install a compiled wheel, or run `nox -s gpu`", ToolchainError.exit_code)
    config.pluginmanager.register(EvidenceRecorder(config))


@pytest.fixture(autouse=True, scope="module")
def one_cpu_thread():
    """With a thread for each core in each worker, the small references crawl."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("op")
    if marker and "backend" in metafunc.fixturenames:
        backends = marked(*marker.args, **marker.kwargs)
        metafunc.parametrize("backend", backends, ids=[b.removeprefix("cuda:") for b in backends])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    ours = [item for item in items if HERE in item.path.parents]
    tag_with_variants(ours)
    for item in ours:
        item.add_marker(pytest.mark.gpu)
        item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@cache
def small_stream(sms):
    from tests.gpu.few_sms import stream_on

    return stream_on(sms, large_clusters=False)


@pytest.fixture(autouse=True)
def only_the_test_cards_sms(request):
    """With ARCHWHEEL_TEST_CARD=KIB,SMS, a kernel's test runs on a stream that owns that many SMs.

    The other tests get only such a card's grids, since this GPU's cuBLAS fails on that stream.
    """
    sms = os.environ.get("ARCHWHEEL_TEST_CARD", "").partition(",")[2]
    is_held = sms and request.node.get_closest_marker("op")
    with torch.cuda.stream(small_stream(int(sms))) if is_held else nullcontext():
        yield


@pytest.fixture(autouse=True)
def settled_gpu():
    """A device fault must fail the test that caused it, and workers share the GPU's memory."""
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@pytest.fixture
def model(made_once, monkeypatch):
    """The MoE is served by its 12.x source, on the model of that GPU's instruction."""
    path = os.environ.get(VARIABLE)
    path = path or made_once("model", lambda folder: compile_model(folder / "lib.so")) / "lib.so"
    library = load_model(str(Path(path).resolve()))
    pose_as_12x(monkeypatch)
    yield library
    library.plant_fault(0)
