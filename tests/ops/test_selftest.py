"""What selftest and the GPU suite conclude. tests/gpu/test_selftest.py runs the real thing."""

import json
import sys

import pytest
import torch

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.cli import main
from archwheel.formats.evidence import read_runs
from archwheel.ops import loader
from archwheel.selftest import run
from archwheel.selftest.report import GpuReport, Report, Result
from tests.gpu import variants
from tests.ops.calls import forget_choices
from tests.ops.wheels import setup_with


def test_no_gpu_exits_3_and_prints_no_json(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["selftest", "--json"]) == 3
    output = capsys.readouterr()
    assert output.out == "" and "needs an NVIDIA GPU" in output.err


def test_no_torch_exits_3(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "archwheel.selftest.run")
    assert main(["selftest"]) == 3
    assert "needs a working torch" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="the worker must find no GPU")
def test_a_worker_that_dies_fails_its_job_and_a_foreign_gpu_is_missing(monkeypatch, capsys):
    forget_choices(monkeypatch)
    monkeypatch.setattr(loader, "setup", lambda: setup_with("sm_86", ops=["fused_a_gemm"]))
    monkeypatch.setattr(run, "TRITON_OPS", ())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
    capabilities = [(8, 6), (9, 0)]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu.index])
    assert main(["selftest", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    ampere, hopper = ({row["op"]: row for row in gpu["results"]} for gpu in report["gpus"])
    assert ampere["fused_a_gemm"]["status"] == "fail"
    assert "ended with status 1" in ampere["fused_a_gemm"]["detail"]
    assert ampere["mxfp4_moe"]["status"] == "unavailable"
    assert hopper["fused_a_gemm"]["status"] == "missing"
    assert (report["schema"], report["ok"], report["runs"]) == (1, False, [])


@pytest.mark.parametrize(
    ("statuses", "ok"),
    [
        ("pass unavailable", True),
        ("pass fail", False),
        ("pass missing", False),
        ("unavailable unavailable", False),
    ],
)
def test_the_verdict_and_the_evidence_in_a_report(statuses, ok, tmp_path):
    results = [
        Result("fused_a_gemm", f"cuda:{name}", status, Image(Sm(9, 0)), 8, 1.5e-3)
        for name, status in zip(["sm90", "sm80"], statuses.split(), strict=True)
    ]
    manifest = setup_with("sm_90", "sm_90").manifest
    report = Report({"torch": "2.11.0"}, manifest, [GpuReport(0, "H100", Sm(9, 0), results)])
    assert report.ok == ok
    assert report.to_text().splitlines()[-1].startswith("OK" if ok else "NOT OK")
    (tmp_path / "report.json").write_text(report.to_json())
    recorded = [each.variant for each in read_runs(tmp_path / "report.json")]
    assert recorded == ["sm90"] * statuses.startswith("pass")


def test_timings_are_shown_as_shares_of_the_card():
    speed = [{"case": "1 token", "microseconds": 11.5, "bandwidth_share": 0.85, "rate_share": 0}]
    result = Result("fused_a_gemm", "triton", "pass", speed=speed)
    report = Report({}, None, [GpuReport(0, "H100", Sm(9, 0), [result])])
    assert "11.5 us,  85% of the card's bandwidth,   0% of its rate" in report.to_text()
    assert json.loads(report.to_json())["gpus"][0]["results"][0]["speed"] == speed


SUITE = """
import pytest
@pytest.mark.parametrize("op", ["fused_a_gemm"])
@pytest.mark.parametrize("backend", ["cuda:sm90", "cuda:sm80"])
@pytest.mark.parametrize("size", ["small", "large"])
def test_it(op, backend, size):
    if (backend, size) == ("cuda:sm80", "large"):
        {}
"""


@pytest.mark.parametrize(
    ("action", "options", "proven"),
    [
        ("pass", [], ["sm80", "sm90"]),
        ("assert False", [], ["sm90"]),
        ("pytest.skip()", [], ["sm90"]),
        ("pass", ["-k", "small"], []),
        ("pass", ["-k", "sm80"], ["sm80"]),
        ("pass", ["--ignore", "other.py"], []),
    ],
)
def test_the_suite_records_only_variants_whose_tests_all_passed(
    action, options, proven, tmp_path, monkeypatch
):
    evidence = tmp_path / "evidence.json"
    monkeypatch.setenv("ARCHWHEEL_EVIDENCE", str(evidence))
    monkeypatch.setattr(variants, "loadable", lambda op: ["cuda:sm90", "cuda:sm80"])
    manifest = setup_with("sm_90", "sm_90").manifest
    monkeypatch.setattr(variants, "installed_manifest", lambda: manifest)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")

    class Plugin:
        def pytest_configure(self, config):
            config.pluginmanager.register(variants.EvidenceRecorder(config))

        @pytest.hookimpl(tryfirst=True)
        def pytest_collection_modifyitems(self, items):
            variants.tag_with_variants(items)

    (tmp_path / f"test_{tmp_path.name}.py").write_text(SUITE.format(action))
    pytest.main([str(tmp_path), "--disable-plugin-autoload", *options], plugins=[Plugin()])
    runs = read_runs(evidence) if evidence.exists() else []
    assert [each.variant for each in runs] == proven
