"""Anybody's libraries: the status of each kernel, op and library, and the verdict."""

import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.verify import scan
from archwheel.verify.names import short_name
from tests.binary.samples import compile_cuda, gencode, link, patched, run, write_wheel
from tests.verify.helpers import SOURCES, WHEEL_NAME, damaged, reason, table, verify


def kernel_table(report):
    return {short_name(name): statuses for name, statuses in table(report.kernels).items()}


def test_ops_are_judged_one_by_one_though_the_library_lists_the_sm(their_wheel):
    report = verify(their_wheel, "8.6", "9.0", "12.0", "12.1")
    assert table(report.ops) == {
        "toy::everywhere": "native native native native",
        "toy::left_out": "missing native native native",
        "toy::hollow": "stub native native native",
        "toy::cut_short": "stub native native native",
        "toy::hopper": "missing native missing missing",
        "toy::specific": "missing missing native missing",
        "toy::hidden": "missing missing native stub",
        "toy::portable": "ptx ptx ptx ptx",
        "toy::either": "partial native partial partial",
        "toy::host_only": "host host host host",
    }
    assert {(each.op, str(each.sm), each.code) for each in report.problems} == {
        (op.name, str(sm), f"op-{status}")
        for op in report.ops
        for sm, status in op.status.items()
        if status in ("missing", "stub")
    }


def test_sm_120a_does_not_cover_12_1(their_wheel):
    report = verify(their_wheel, "12.1")
    (problem,) = (each for each in report.problems if each.op == "toy::specific")
    assert "sm_120a runs on 12.0 only" in problem.message
    assert "toy::specific_kernel" in problem.message
    assert problem.kernel == "_ZN3toy15specific_kernelEPi"


def test_a_stub_for_the_exact_sm_hides_a_working_family_image(their_wheel):
    report = verify(their_wheel, "12.1")
    assert reason(report, "toy::hidden", "12.1") == "the sm_121a code only prints a message"


def test_kernels(theirs):
    assert kernel_table(verify(theirs / "mixed.so", "7.5", "8.9", "9.0")) == {
        "toy::everywhere_kernel": "missing native native",
        "toy::checker_kernel": "missing native native",
        "toy::left_out_kernel": "missing missing native",
        "toy::hollow_kernel": "missing stub native",
        "toy::cut_short_kernel": "missing stub native",
        "cub::EmptyKernel<...>": "missing stub stub",
    }


def test_kernel_that_the_chosen_image_lacks_is_found_whatever_the_target(theirs):
    assert kernel_table(verify(theirs / "mixed.so", "8.6"))["toy::left_out_kernel"] == "missing"


@pytest.mark.parametrize(
    ("library", "sm", "status", "ok"),
    [
        ("mixed.so", "9.0", "native", True),
        ("mixed.so", "8.6", "partial", True),
        ("portable.so", "12.1", "ptx", True),
        ("portable.so", "8.0", "missing", False),
        ("hopper.so", "10.0", "missing", False),
    ],
)
def test_library_without_ops_is_judged_by_its_kernels(theirs, library, sm, status, ok):
    report = verify(theirs / library, sm)
    assert (table(report.libraries), report.ok) == ({library: status}, ok)


def test_no_ops_judges_the_library_whole(their_wheel):
    report = verify(their_wheel, "8.6", ops=False)
    assert (report.ops, table(report.libraries), report.ok) == ([], {"toy/_C.so": "partial"}, True)


@pytest.mark.parametrize(("library", "usable"), [("portable.so", "ptx"), ("hopper.so", "native")])
def test_image_newer_than_the_driver(theirs, library, usable):
    assert table(verify(theirs / library, "9.0", driver=580).libraries) == {library: usable}
    report = verify(theirs / library, "9.0", driver=575)
    assert table(report.libraries) == {library: "missing"}
    assert "needs driver 580 or later, and the driver is 575" in report.problems[0].message


@pytest.mark.parametrize(
    ("version", "driver", "status"),
    [
        ((9, 2), 590, "missing"),
        ((9, 2), 595, "ptx"),
        ((99, 0), 595, "missing"),
        ((99, 0), 999, "unknown"),
    ],
)
def test_ptx_needs_the_driver_of_its_own_version(theirs, tmp_path, version, driver, status):
    data = (theirs / "portable.so").read_bytes()
    entry_header = find_fatbins(Elf(data))[0].offset + 16
    newer = tmp_path / "newer.so"
    newer.write_bytes(patched(data, entry_header + 0x18, bytes([version[1], 0, version[0], 0])))
    assert table(verify(newer, "12.1", driver=driver).libraries) == {"newer.so": status}


def test_unreadable_image_makes_its_kernels_unknown_and_spares_the_rest(theirs, tmp_path):
    library = damaged(theirs / "ops.so", tmp_path / "ops.so", "sm_86")
    report = verify(library, "8.6", "9.0")
    statuses = table(report.ops)
    assert statuses["toy::everywhere"] == statuses["toy::either"] == "unknown native"
    assert statuses["toy::portable"] == "ptx ptx"
    assert "the sm_86 image at 0x" in reason(report, "toy::everywhere", "8.6")
    assert "op-unknown" in {problem.code for problem in report.problems}


def test_unreadable_only_image_is_never_a_pass(theirs, tmp_path):
    report = verify(damaged(theirs / "hopper.so", tmp_path / "hopper.so", "sm_90a"), "9.0")
    assert [problem.code for problem in report.problems] == ["library-unknown"]
    report = verify(damaged(theirs / "ops.so", tmp_path / "ops.so", "sm_90a"), "9.0")
    assert table(report.ops)["toy::hopper"] == "unknown"


def test_image_of_an_unknown_kind_is_never_a_pass(theirs, tmp_path):
    data = (theirs / "hopper.so").read_bytes()
    (tmp_path / "lto.so").write_bytes(
        patched(data, find_fatbins(Elf(data))[0].offset + 16, b"\x08")
    )
    assert [each.code for each in verify(tmp_path / "lto.so", "9.0").problems] == [
        "library-unknown"
    ]


def test_kernel_in_two_fatbins_shows_its_worst_copy(theirs, toolkit, tmp_path):
    other = compile_cuda(toolkit, SOURCES / "unit.cu", tmp_path / "o.o", ["sm_86"], "-DNAME=hopper")
    both = link(toolkit, tmp_path / "both.so", "-Wl,-z,muldefs", theirs / "hopper.o", other)
    report = verify(both, "8.6", "9.0")
    assert kernel_table(report) == {"toy::hopper_kernel": "missing missing"}
    assert table(report.libraries) == {"both.so": "native native"}


def test_separate_compilation_falls_back_on_the_ptx_of_its_units(toolkit, tmp_path):
    def unit(name, images):
        output = tmp_path / f"{name}.o"
        return compile_cuda(
            toolkit, SOURCES / "unit.cu", output, images, "-rdc=true", f"-DNAME={name}"
        )

    def statuses(*units):
        linked, options = tmp_path / "linked.o", ["-dlink", "-Xcompiler=-fPIC", *gencode(["sm_86"])]
        run(toolkit.nvcc, *options, "-cudadevrt=none", *units, "-o", linked)
        return kernel_table(
            verify(link(toolkit, tmp_path / "rdc.so", *units, linked), "8.6", "9.0")
        )

    with_ptx = unit("first", ["sm_86", "compute_86"])
    assert statuses(with_ptx) == {"toy::first_kernel": "native ptx"}
    assert set(statuses(with_ptx, unit("second", ["sm_86"])).values()) == {"native missing"}


def test_cubin_files_count_together(theirs, tmp_path):
    data = (theirs / "ops.so").read_bytes()
    cubins = {
        f"toy/cubins/{entry.image}.cubin": entry.payload(data)
        for entry in find_fatbins(Elf(data))[0].entries
    }
    report = verify(write_wheel(tmp_path / WHEEL_NAME, cubins), "7.5", "9.0", "12.1")
    assert table(report.libraries) == {
        "toy/cubins/(cubin and fatbin files)": "missing native native"
    }


def test_workers_give_the_same_report(their_wheel, monkeypatch):
    alone = verify(their_wheel, "8.6", "12.1").to_json(kernels=True)
    monkeypatch.setattr(scan, "_WORTH_SHARING_BYTES", 0)
    monkeypatch.setattr(scan, "_BATCH_BYTES", 1)
    seen = []
    shared = verify(their_wheel, "8.6", "12.1", jobs=2, progress=lambda done, _: seen.append(done))
    assert shared.to_json(kernels=True) == alone
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (0, pytest.approx(1))
