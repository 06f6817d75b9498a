"""The real wheel under the real torch, with no GPU."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch

from archwheel import ops
from archwheel.formats import manifest
from archwheel.ops import dispatcher, loader
from tests.ops.calls import forget_choices

FIRST_USE = """
import json, sys, torch
before = {name.partition(".")[0] for name in sys.modules}
from archwheel import ops
added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
registered = [name for name in ops.__all__ if hasattr(torch.ops.archwheel, name)]
started = torch.cuda.is_initialized()

x = torch.ones(2, 64)
first_call = torch.compile(lambda: ops.fused_a_gemm(x, x), fullgraph=True, backend="aot_eager")()

variants = {}
for sm in [(8, 6), (9, 0), (12, 1)]:
    torch.cuda.get_device_capability = lambda device: sm
    variants[str(sm)] = ops.support("fused_a_gemm", 0).variant
print(json.dumps([sorted(added), registered, started, first_call.tolist(), variants]))
"""


def test_the_wheel_loads_at_import_and_support_answers_from_what_was_compiled(built_site):
    environment = os.environ | {"PYTHONPATH": str(built_site)}
    output = subprocess.check_output([sys.executable, "-c", FIRST_USE], env=environment)
    added, registered, started, first_call, variants = json.loads(output)
    assert added == ["archwheel"]
    assert set(registered) == set(
        json.loads((built_site / manifest.MANIFEST_PATH).read_text())["ops"]
    )
    assert not started
    assert first_call == [[64, 64], [64, 64]]
    assert variants == {"(8, 6)": "sm80", "(9, 0)": None, "(12, 1)": "sm90"}


@pytest.fixture
def damaged_site(built_site, tmp_path, monkeypatch):
    """The wheel's manifest beside a library that cannot load, on an 8.6 GPU."""
    (tmp_path / manifest.LIBRARY_PATH).parent.mkdir(parents=True)
    (tmp_path / manifest.LIBRARY_PATH).write_bytes(b"not a library" * 10)
    shutil.copy(built_site / manifest.MANIFEST_PATH, tmp_path / manifest.MANIFEST_PATH)
    monkeypatch.setattr(loader, "_PACKAGE_FOLDER", tmp_path / "archwheel")
    monkeypatch.setattr(loader, "setup", loader.setup.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 6))
    forget_choices(monkeypatch)
    return tmp_path


def test_the_dynamic_loaders_error_is_kept_and_raised_on_use(damaged_site):
    never = partial(pytest.fail, "no back end may run")
    backends = dispatcher.Backends(never, never, never)
    with pytest.raises(ops.BackendError, match=r"did not load: .*invalid ELF header\. Fix: "):
        dispatcher.dispatch("fused_a_gemm", torch.device("cuda", 0), "cuda", {}, backends)


def test_another_cuda_line_is_noticed_before_dlopen(damaged_site, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert loader.setup().load_error is None
    assert "uses CUDA 12.8" in ops.support("fused_a_gemm", 0).rejected[0].reason


def test_a_damaged_manifest_is_a_reason_and_not_a_failed_import(damaged_site):
    (damaged_site / manifest.MANIFEST_PATH).write_text("{")
    assert "manifest.json is damaged" in ops.support("fused_a_gemm", 0).rejected[0].reason
