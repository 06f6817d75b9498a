"""The installed command, with real torch, Triton and installers. Only the GPU is made up."""

import subprocess
import time

import pytest

from archwheel.doctor import isolation
from archwheel.formats.manifest import LIBRARY_PATH
from tests.index.environments import Environment
from tests.index.wheels import RELEASE, our_wheel, publish_unverified, torch_wheel


def codes(report):
    return [problem["code"] for problem in report["problems"]]


def backends(report, sm):
    return {op["name"]: op["backend"] for op in report["ops"] if op["sm"] == sm}


def test_the_built_wheel_on_gpus_that_it_fits_and_one_that_it_does_not(
    built_wheel, fake_gpus, tmp_path
):
    environment = Environment(tmp_path).put(built_wheel)
    fake_gpus("12.1", "8.9", "9.0")
    environment.variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    report = environment.doctor()
    assert (report["ok"], report["problems"]) == (True, [])
    assert {op["backend"] for op in report["ops"]} == {"cuda"}
    assert report["torch"]["images"]["12.1"].startswith("sm_12")
    assert report["triton"]["12.1"]["ok"]

    environment.variables["CUDA_VISIBLE_DEVICES"] = "2"
    report = environment.doctor()
    assert set(codes(report)) == {"wheel-not-built"}
    assert report["problems"][0]["fix"].startswith("nox -s build -- --arch 9.0 && ")
    assert backends(report, "9.0") == {
        "sink_attention": "triton",
        "mxfp4_moe": "triton",
        "fused_a_gemm": "reference",
    }


def test_a_symbol_that_torch_lost_is_not_blamed_on_the_gpu(tmp_path):
    source = b"void aoti_torch_gone(void); void (*kept)(void) = aoti_torch_gone;"
    library = tmp_path / "library.so"
    subprocess.run(["g++", "-xc", "-shared", "-fPIC", "-", "-o", library], input=source, check=True)
    extra = {LIBRARY_PATH: library.read_bytes()}
    wheel = our_wheel(tmp_path, f"{RELEASE}+cu130.sm86", runnable=True, extra=extra)
    (problem,) = Environment(tmp_path).put(wheel).doctor("--arch", "8.6")["problems"]
    assert problem["code"] == "wheel-not-loaded"
    assert "undefined symbol: aoti_torch_gone" in problem["message"]
    assert problem["fix"].endswith(" torch==2.11.0")


def test_a_cuda_12_wheel_under_a_cuda_13_torch_is_mended_by_the_printed_fix(tmp_path, fake_gpus):
    wrong, right = (
        our_wheel(tmp_path, f"{RELEASE}+{line}.sm86", runnable=True) for line in ("cu128", "cu130")
    )
    publish_unverified(tmp_path / "index", [wrong, right])
    environment = Environment(tmp_path).put(wrong)
    environment.variables["ARCHWHEEL_INDEX"] = str(tmp_path / "index")
    fake_gpus("8.6")
    (problem,) = environment.doctor()["problems"]
    # This wheel has no library, so any attempt to load it would have given another reason.
    assert problem["message"].startswith("this wheel was built for CUDA 12.8, but torch")
    assert environment.shell(problem["fix"]).returncode == 0
    assert environment.version("archwheel") == f"{RELEASE}+cu130.sm86"


def test_asks_the_assembler_that_triton_would_use(tools, tmp_path):
    """Triton's own CUDA 12.8 ptxas predates 12.1. `nox -s old_triton` has the real Triton 3.5.1."""
    environment = Environment(tmp_path).put(tools)
    (tmp_path / "links/torch").unlink()
    older = (tmp_path / "links/triton/backends/nvidia/bin/ptxas").resolve()
    environment.variables["TRITON_PTXAS_BLACKWELL_PATH"] = str(older)
    report = environment.doctor("--arch", "8.6;12.1")
    assert {sm: each["ok"] for sm, each in report["triton"].items()} == {"8.6": True, "12.1": False}
    assert report["triton"]["12.1"]["ptxas"] == str(older)
    (problem,) = [each for each in report["problems"] if each["code"] == "triton"]
    assert "export TRITON_PTXAS_BLACKWELL_PATH=" in problem["fix"]
    assert "triton=" not in problem["fix"]


def test_without_torch(tools, tmp_path, fake_gpus):
    environment = Environment(tmp_path, torch=False).put(tools)
    fake_gpus(driver=None)
    assert environment.doctor()["ok"] is None
    report = environment.doctor("--arch", "RTX 3090")
    assert codes(report) == ["torch-missing", "wheel-not-built"]
    assert set(backends(report, "8.6").values()) == {None}
    assert environment.archwheel("doctor", "--arch", "8.5").returncode == 2


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (b"print('noise'); import ctypes; ctypes.CDLL('libgone.so')", "OSError: libgone.so"),
        (b"import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        (b"raise SystemExit(0)", "SystemExit"),
        (b"import os; os._exit(0)", "status 0"),
    ],
)
def test_with_a_broken_torch_and_triton(code, cause, tools, tmp_path):
    environment = Environment(tmp_path, torch=False)
    environment.put(tools, torch_wheel(tmp_path, "2.12.1", "13.0", code))
    (environment.site / "triton.py").write_bytes(code)
    problems = {each["code"]: each for each in environment.doctor("--arch", "8.6")["problems"]}
    assert cause in problems["torch-broken"]["message"]
    assert cause in problems["triton"]["message"]
    assert problems["torch-broken"]["fix"].endswith(" --force-reinstall torch==2.12.1")


def test_an_import_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(isolation, "TIMEOUT_SECONDS", 0.1)
    assert isolation.Isolated(lambda: time.sleep(600)).outcome() == ([], "it hung for 0.1 s")
