"""runs, doubt, gap and broken: for each GPU and each distribution."""

import shutil

import pytest

from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm
from archwheel.errors import GapError, InputError
from archwheel.slicing import slice_wheel
from archwheel.verify import render_text, require_verified
from tests.binary.samples import compile_cuda, link, run
from tests.verify.helpers import SOURCES, install, verdicts, verify, wheel_of


@pytest.fixture
def unit(toolkit, tmp_path):
    def compile_unit(name, kernels, images):
        text = "".join(f"__global__ void {name}{n}(int* x) {{ *x = {n}; }}" for n in range(kernels))
        (source := tmp_path / f"{name}.cu").write_text(text)
        return compile_cuda(toolkit, source, tmp_path / f"{name}.o", images)

    return compile_unit


@pytest.mark.parametrize(
    ("library", "sm", "verdict", "answer"),
    [
        ("mixed.so", "9.0", "runs", "runs on an H100."),
        ("portable.so", "12.0", "runs", "runs on an RTX 5090."),
        ("mixed.so", "8.6", "doubt", "should run on an RTX 3090, but only some of its kernels can"),
        ("ops.so", "9.0", "gap", "runs on an H100, except for 2 ops."),
        ("ops.so", "7.5", "broken", "does not run on a T4: its main code has nothing"),
        ("hopper.so", "10.0", "broken", "does not run on a B200: its main code has nothing"),
    ],
)
def test_verdict_answer_and_exit_code(cli, theirs, tmp_path, library, sm, verdict, answer):
    wheel = wheel_of(tmp_path, {"toy/_C.so": theirs / library})
    assert cli(wheel, "--arch", sm).out.startswith(f"toy 1.0 {answer}")
    levels = ["runs", "doubt", "gap", "broken"]
    for level in None, *levels[1:]:
        outcome = cli(wheel, "--arch", sm, "--json", *(["--fail-on", level] if level else []))
        fails = levels.index(verdict) >= levels.index(level or "gap")
        assert (outcome.code, outcome.json["ok"]) == (int(fails), not fails)
        assert outcome.json["verdicts"] == {sm: verdict}
        assert bool(outcome.json["problems"]) == (verdict in ("gap", "broken"))


def test_no_target_gives_no_verdict(cli, their_wheel):
    document = cli(their_wheel, "--json", "--fail-on", "doubt").json
    assert (document["ok"], document["verdicts"], document["doubts"]) == (None, {}, [])


def test_pass_that_rests_on_partial_says_so_with_the_counts(theirs, tmp_path):
    for number in range(13):
        shutil.copy(theirs / "hopper.so", tmp_path / f"other{number}.so")
    shutil.copy(theirs / "mixed.so", tmp_path)
    text = render_text(verify(tmp_path, "8.6", ignore=["other*"]))
    assert "8.6: 3 of 5 kernels cannot run" in text
    assert text.endswith("PASS on 8.6 (RTX 3090): 13 gaps waived; 1 library only partial\n")


def test_waivers_change_the_exit_code_and_not_the_verdict(theirs, tmp_path):
    report = verify(theirs / "hopper.so", "8.6", ignore=["hopper.so"])
    assert (report.ok, verdicts(report)) == (True, "broken")
    strict = {"fail_on": "doubt"}
    (tmp_path / "old.json").write_text(verify(theirs / "mixed.so", "8.6").to_json())
    assert not verify(theirs / "mixed.so", "8.6", **strict).ok
    assert verify(theirs / "mixed.so", "8.6", ignore=["mixed.so"], **strict).ok
    assert verify(theirs / "mixed.so", "8.6", baseline=tmp_path / "old.json", **strict).ok


def test_require_verified_takes_a_level_and_waivers(their_wheel):
    hopper = [Sm(9, 0)]
    with pytest.raises(GapError, match="except for 2 ops"):
        require_verified(their_wheel, hopper)
    assert require_verified(their_wheel, hopper, fail_on="broken").ok
    assert require_verified(their_wheel, hopper, ignore=["specific", "hidden"]).ok
    with pytest.raises(InputError, match="broken, gap, doubt"):
        require_verified(their_wheel, hopper, fail_on="runs")


def test_main_code_is_what_is_built_for_the_most_gpus_or_the_oldest(theirs, tmp_path):
    files = {"toy/main.so": theirs / "mixed.so", "toy/extra.so": theirs / "hopper.so"}
    assert verdicts(verify(wheel_of(tmp_path, files), "9.0", "12.0")) == "runs gap"
    files["toy/libnvjpeg.so.13"] = theirs / "portable.so"
    assert verdicts(verify(wheel_of(tmp_path, files), "10.0")) == "broken"
    files["toy/for_older_gpus.so"] = theirs / "portable.so"
    assert verdicts(verify(wheel_of(tmp_path, files), "10.0")) == "gap"


@pytest.mark.parametrize(
    ("images", "expected", "answer"),
    [
        (["sm_80", "sm_86"], "doubt runs broken", "does not run on an H100"),
        # Kernels for one GPU alone may be variants that host code never picks on another.
        (["sm_80"], "doubt runs doubt", "may not run on a T4 or an H100: hardly any"),
    ],
)
def test_a_few_linked_in_kernels_do_not_hide_a_build_that_predates_the_gpu(
    toolkit, unit, tmp_path, images, expected, answer
):
    own = unit("own", 30, images)
    other = compile_cuda(toolkit, SOURCES / "unit.cu", tmp_path / "b.o", ["compute_75"], "-DNAME=b")
    wheel = wheel_of(tmp_path, {"toy/core.so": link(toolkit, tmp_path / "a.so", own, other)})
    report = verify(wheel, "7.5", "8.6", "9.0")
    assert verdicts(report) == expected
    assert render_text(report).startswith(f"toy 1.0 {answer}")
    nvidias = verify((tmp_path / "a.so").rename(tmp_path / "libcudnn.so.9"), "9.0")
    assert verdicts(nvidias) == "doubt"


@pytest.mark.parametrize(("running", "verdict"), [(1, "broken"), (3, "gap")])
def test_remnants_for_an_old_gpu_beside_a_dead_library(toolkit, unit, tmp_path, running, verdict):
    """cuSPARSELt works on 8.6 with under a tenth of its kernels."""
    units = unit("new", 30, ["sm_80", "sm_86"]), unit("old", running, ["sm_75"])
    files = {
        "toy/engines.so": link(toolkit, tmp_path / "a.so", *units),
        "toy/ops.so": link(toolkit, tmp_path / "b.so", unit("ops", 4, ["sm_80", "sm_86"])),
    }
    assert verdicts(verify(wheel_of(tmp_path, files), "7.5")) == verdict


@pytest.mark.parametrize(
    ("base_images", "is_linked", "verdict"),
    [(["sm_86"], True, "broken"), (["sm_86"], False, "gap"), (["sm_90"], True, "gap")],
)
def test_an_add_on_for_older_gpus_is_not_main_code(
    toolkit, unit, tmp_path, base_images, is_linked, verdict
):
    base = link(toolkit, tmp_path / "libbase.so", unit("base", 12, base_images), "-Wl,-hlibbase.so")
    linked = ["-Wl,--no-as-needed", base] * is_linked
    add_on = link(toolkit, tmp_path / "b.so", unit("solve", 2, ["sm_75", "sm_86"]), *linked)
    wheel = wheel_of(tmp_path, {"toy/libbase.so": base, "toy/libsolve.so": add_on})
    assert verdicts(verify(wheel, "7.5")) == verdict


def test_linked_in_ptx_does_not_hide_that_the_largest_library_is_dead(toolkit, unit, tmp_path):
    def verdict(**libraries):
        files = {
            f"toy/{name}.so": link(toolkit, tmp_path / f"{name}.so", *units)
            for name, units in libraries.items()
        }
        return verdicts(verify(wheel_of(tmp_path, files), "9.0"))

    large, small = unit("large", 8, ["sm_80", "sm_86"]), unit("small", 2, ["sm_80", "sm_86"])
    portable = unit("portable", 2, ["sm_80", "compute_86"])
    assert verdict(core=[large], rest=[small, portable]) == "broken"
    assert verdict(core=[large], rest=[portable]) == "gap"
    assert verdict(core=[large], rest=[small, unit("hopper", 2, ["sm_90"])]) == "gap"
    assert verdict(core=[small], rest=[large, portable]) == "gap"
    assert verdict(core_cu11=[large], core_cu12=[small, portable]) == "doubt"


@pytest.mark.parametrize(
    ("path", "library", "source", "verdict"),
    [
        ("toy/extra.so", "hopper.so", "@triton.jit\ndef kernel(): ...", "gap"),
        ("toy/extra.so", "hopper.so", "# has no @triton.jit", "broken"),
        ("toy/_C.abi3.so", "hopper.so", "@triton.jit\ndef kernel(): ...", "broken"),
        ("toy/extra.so", "plain86.so", "@triton.jit\ndef kernel(): ...", "broken"),
    ],
)
def test_extras_for_hopper_beside_kernels_in_python(
    theirs, tmp_path, path, library, source, verdict
):
    wheel = wheel_of(tmp_path, {path: theirs / library, "toy/kernels.py": source})
    assert verdicts(verify(wheel, "7.5")) == verdict


def test_a_slice_for_hopper_has_no_mere_extras(theirs, tmp_path):
    wheel = wheel_of(tmp_path, {"toy/extra.so": theirs / "hopper.so"}, "triton")
    (cut,) = slice_wheel(wheel, parse_arch_list("9.0"), tmp_path / "out")
    assert [verdicts(verify(each, "8.6")) for each in (wheel, cut.path)] == ["gap", "broken"]


def test_each_distribution_has_its_own_verdicts(cli, theirs, toolkit, tmp_path):
    install(tmp_path, "nvidia_cuda_runtime", {"nvidia/cu13/lib/libcudart.so.13": toolkit.cudart})
    for name, library in ("wide", "mixed.so"), ("narrow", "hopper.so"), ("slim", "hopper.so"):
        install(tmp_path, name, {f"{name}/k.so": theirs / library})
    document = cli(tmp_path, "--arch", "8.6;9.0", "--json").json
    by_name = {each["name"]: list(each["verdicts"].values()) for each in document["distributions"]}
    assert (by_name["wide"], by_name["narrow"]) == (["doubt", "runs"], ["broken", "runs"])
    assert document["verdicts"] == {"8.6": "broken", "9.0": "runs"}
    lines = cli(tmp_path, "--arch", "8.6;9.0").out.splitlines()
    assert lines[0].startswith("narrow 1.0 does not run on an RTX 3090")
    assert lines[1].startswith("slim 1.0 does not run on an RTX 3090")
    assert "Each of narrow 1.0, slim 1.0 and wide 1.0 runs on an H100." in lines


def test_nvidias_accessories_do_not_break_an_environment(theirs, tmp_path):
    install(tmp_path, "nvidia_cusparselt_cu13", {"a/libcusparseLt.so.0": theirs / "hopper.so"})
    assert verdicts(verify(tmp_path, "8.6", ops=False)) == "broken"
    install(tmp_path, "toy", {"toy/k.so": theirs / "plain86.so"})
    rows = verify(tmp_path, "8.6", ops=False).distributions
    assert rows[0].verdicts == {Sm(8, 6): "gap"}
    for name in "cublas", "cufft":
        install(tmp_path, f"nvidia_{name}", {f"a/lib{name}.so.13": theirs / "hopper.so"})
    text = render_text(verify(tmp_path, "8.6", ops=False), width=200)
    assert "None of nvidia_cublas 1.0 and nvidia_cufft 1.0 runs on an RTX 3090" in text
    assert "but most programs never call it" in text


def test_each_distribution_answers_for_its_own_cubins(theirs, toolkit, tmp_path):
    site = tmp_path / "site"
    for name, sm in ("ampere", 86), ("hopper", 90):
        cubin = tmp_path / f"{name}.cubin"
        run(toolkit.nvcc, "-cubin", f"-arch=sm_{sm}", "-DNAME=a", SOURCES / "unit.cu", "-o", cubin)
        install(site, name, {f"{name}/a.cubin": cubin, f"{name}/b.cubin": cubin})
    rows = verify(site, "8.6", "9.0").distributions
    # With no host code, each is an accessory of whichever package loads its files.
    assert [" ".join(row.verdicts.values()) for row in rows] == ["runs gap", "gap runs"]
    assert verdicts(verify(site / "hopper", "8.6")) == "broken"


def test_driver_too_old_for_the_cuda_is_said_once(theirs, tmp_path):
    for name in "ops.so", "mixed.so", "portable.so":
        shutil.copy(theirs / name, tmp_path)
    report = verify(tmp_path, "8.6", "9.0", driver=535)
    (problem,) = report.problems
    assert (problem.code, len(problem.covers), verdicts(report)) == (
        "driver-too-old",
        3,
        "broken broken",
    )
    assert render_text(report, width=200).count("the driver is 535") == 1
    assert "or install a build for CUDA 12" in problem.message
    assert verify(tmp_path, "8.6", driver=535, ignore=["*.so"]).ok
    assert not verify(tmp_path, "8.6", driver=535, ignore=["ops.so"]).ok


def test_builds_for_several_cuda_versions_are_alternatives(theirs, tmp_path):
    old = (theirs / "hopper.so").read_bytes().replace(b"libcudart.so.13", b"libcudart.so.12")
    old = old.replace(b"release 13.", b"release 12.")
    files = {"toy/libtoy_cuda128.so": old, "toy/libtoy_cuda130.so": theirs / "hopper.so"}
    wheel = wheel_of(tmp_path, files)
    assert verdicts(verify(wheel, "9.0", driver=570)) == "runs"
    assert verdicts(verify(wheel, "9.0", driver=470)) == "broken"
    files["toy/libother.so"] = theirs / "hopper.so"
    assert verdicts(verify(wheel_of(tmp_path, files), "9.0", driver=570)) == "gap"


def test_alternatives_of_which_only_some_have_code_are_a_doubt(theirs, tmp_path):
    files = {"toy/lib_cu128.so": theirs / "hopper.so", "toy/lib_cu130.so": theirs / "portable.so"}
    report = verify(wheel_of(tmp_path, files), "9.0", "12.0")
    assert (verdicts(report), report.doubts[0].code) == ("runs doubt", "uneven-builds")


def test_builds_for_several_gpus_are_alternatives(theirs, tmp_path):
    files = {"toy/sm90/k.so": theirs / "hopper.so", "toy/sm86/k.so": theirs / "plain86.so"}
    assert verdicts(verify(wheel_of(tmp_path, files), "8.6", "9.0", "10.0")) == "runs runs broken"


def test_machine_with_another_cpu(cli, theirs):
    named = cli(theirs / "mixed.so", "--arch", "DGX Spark", "--json")
    assert (named.code, named.json["verdicts"]) == (1, {"12.1": "broken"})
    assert [each["code"] for each in named.json["problems"]] == ["other-cpu"]
    plain = cli(theirs / "mixed.so", "--arch", "12.1")
    assert plain.code == 0 and "Spark" not in plain.out


def test_what_slicing_would_save(cli, theirs):
    document = cli(theirs / "mixed.so", "--arch", "9.0", "--json").json
    sizes = document["libraries"][0]["image_bytes"]
    dropped = sizes["sm_86"] + sizes["sm_120"]
    assert dropped <= document["inputs"][0]["slicing_saves"]["9.0"] < dropped + 300
    assert "Slicing" not in cli(theirs / "hopper.so", "--arch", "9.0").out


def test_cpu_build_of_torch_is_not_hidden_by_other_device_code(theirs, toolkit, tmp_path):
    install(tmp_path, "kernels", {"kernels/k.so": theirs / "hopper.so"})
    install(tmp_path, "torch", {"torch/lib/libcudart.so.13": toolkit.cudart})
    report = verify(tmp_path, "9.0")
    assert "torch 1.0 has no CUDA code for an H100 to run." in render_text(report)
    assert not report.ok


def test_manifest_of_a_sliced_wheel_names_the_targets(theirs, tmp_path):
    wheel = wheel_of(tmp_path, {"toy/k.so": theirs / "mixed.so"})
    (cut,) = slice_wheel(wheel, parse_arch_list("9.0"), tmp_path / "out")
    report = verify(cut.path)
    assert (report.target_source, report.verdicts) == ("manifest", {Sm(9, 0): "runs"})
    stale = {"toy-1.0.dist-info/archwheel.json": cut.manifest.to_json()}
    report = verify(wheel_of(tmp_path, {"toy/k.so": theirs / "mixed.so", **stale}))
    assert [problem.code for problem in report.problems] == ["manifest-mismatch"]


def test_code_that_is_linked_at_run_time_is_no_gap(toolkit, tmp_path):
    (source := tmp_path / "a.cu").write_text("__device__ int twice(int x) { return 2 * x; }")
    as_lto_ir = ["-fatbin", "-rdc=true", "-gencode=arch=compute_90,code=lto_90"]
    run(toolkit.nvcc, *as_lto_ir, source, "-o", code := tmp_path / "a.fatbin")
    for name, verdict in ("nvidia_nvshmem_cu13", "doubt"), ("toy", "gap"):
        install(site := tmp_path / name, name, {"lib/device.ltoir.fatbin": code})
        assert list(verify(site, "9.0").verdicts.values()) == [verdict]
    run(toolkit.nvcc, *as_lto_ir, "-gencode=arch=compute_90,code=sm_90", source, "-o", code)
    assert (
        verdicts(verify(wheel_of(tmp_path, {"toy/a.fatbin": code}, "numba-cuda"), "9.0")) == "doubt"
    )
