"""Ops that their host code stops, though they have kernels that run, or need none."""

import shutil

import pytest

from tests.binary.samples import compile_cuda, link, run
from tests.verify.helpers import SOURCES, compile_ops, reason, table, verify

# On 8.6 and 9.0.
EXPECTED = {
    "helper_first": "stub native",
    "helper_last": "stub native",
    "picks": "partial native",
    "picks_by_pointer": "partial native",
    "optional_step": "partial native",
    "only_reduces": "stub native",
    "falls_back": "partial native",
    "throws": "stub stub",
    "checks": "host host",
    "catches": "host host",
    "large": "missing native",
    "large_by_config": "missing native",
    "large_or_small": "partial native",
    "large_if_needed": "native native",
}
IMAGES = ["sm_86", "sm_90"]
CROSS = "aarch64-linux-gnu-g++"


@pytest.fixture(scope="module")
def libraries(made_once, toolkit):
    def build(folder):
        kernels = compile_cuda(toolkit, SOURCES / "host_code.cu", folder / "k.o", IMAGES, "-O2")
        ops = compile_ops(toolkit, folder / "ops.o", EXPECTED)
        link(toolkit, folder / "shared.so", kernels, ops)
        runtime = toolkit.cudart.with_name("libcudart_static.a")
        run("g++", "-shared", "-s", kernels, ops, runtime, "-o", folder / "static.so")

    return made_once("host-code", build)


def statuses(library):
    found = table(verify(library, "8.6", "9.0").ops)
    return {name.removeprefix("toy::"): each for name, each in found.items()}


@pytest.mark.parametrize("runtime", ["shared", "static"])
def test_statuses(libraries, runtime):
    assert statuses(libraries / f"{runtime}.so") == EXPECTED


def test_statuses_on_aarch64(toolkit, require_tool, tmp_path):
    cross = require_tool(CROSS)
    source = SOURCES / "host_code.cu"
    kernels = compile_cuda(toolkit, source, tmp_path / "k.o", IMAGES, "-O2", "-ccbin", cross)
    ops = compile_ops(toolkit, tmp_path / "ops.o", EXPECTED, cross)
    run(cross, "-shared", "-s", kernels, ops, "-o", tmp_path / "arm.so")
    assert statuses(tmp_path / "arm.so") == EXPECTED


def test_reasons_and_codes(libraries):
    report = verify(libraries / "shared.so", "8.6")
    assert {each.op[5:]: each.code for each in report.problems} == {
        **dict.fromkeys(["helper_first", "helper_last", "only_reduces", "throws"], "op-stub"),
        **dict.fromkeys(["large", "large_by_config"], "shared-memory"),
    }
    assert "every path launches a kernel that cannot" in reason(report, "toy::helper_first", "8.6")
    assert "only helpers" in reason(report, "toy::only_reduces", "8.6")
    assert "throws" in reason(report, "toy::throws", "8.6")
    assert "197,632 bytes of shared memory, and this GPU allows 101,376" in reason(
        report, "toy::large", "8.6"
    )


def test_kernel_with_too_large_a_request_keeps_its_own_status(libraries):
    assert table(verify(libraries / "shared.so", "8.6").kernels)["_Z6stagedPi"] == "native"


def test_shared_memory_counts_in_a_library_without_ops(libraries, toolkit, tmp_path):
    library = link(toolkit, tmp_path / "bare.so", shutil.copy(libraries / "k.o", tmp_path))
    (row,) = verify(library, "8.6").libraries
    (judgement,) = row.verdicts.values()
    assert judgement.reason.startswith("5 of 9 kernels cannot run")
