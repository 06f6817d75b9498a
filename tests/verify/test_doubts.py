"""What passes, but is unproven."""

import pytest

from archwheel.arch.sm import Sm
from archwheel.binary.elf import EM_AARCH64, Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.verify.kernels import Question, judge_fatbin
from tests.binary.samples import compile_cuda, link, patched, run, write_wheel
from tests.verify.helpers import SOURCES, WHEEL_NAME, table, verdicts, verify, wheel_of

BUILDS = {"cubins": ["sm_86", "sm_90"], "ptx": ["compute_75"]}


@pytest.fixture(scope="module")
def guards(made_once, toolkit):
    def build(folder):
        for name, images in BUILDS.items():
            compiled = compile_cuda(toolkit, SOURCES / "guards.cu", folder / f"{name}.o", images)
            link(toolkit, folder / f"{name}.so", compiled)

    return made_once("guards", build)


@pytest.mark.parametrize(
    ("build", "sm", "expected"),
    [
        ("cubins", Sm(8, 6), {"blames_gpu", "asserts_false", "traps", "returns_zero"}),
        ("cubins", Sm(9, 0), set()),
        # With no other image to compare, a helper that returns 0 leaves no sign.
        ("ptx", Sm(9, 0), {"blames_gpu", "asserts_false", "traps"}),
    ],
)
def test_guarded_helpers_are_told_from_checks_and_bounded_waits(guards, build, sm, expected):
    data = (guards / f"{build}.so").read_bytes()
    (fatbin,) = find_fatbins(Elf(data))
    assert set(judge_fatbin(data, fatbin, Question((sm,))).suspects.get(sm, ())) == expected


def test_guarded_helper_is_a_doubt(guards):
    report = verify(guards / "cubins.so", "8.6", "9.0")
    assert (table(report.libraries), verdicts(report)) == (
        {"cubins.so": "native native"},
        "doubt runs",
    )
    (doubt,) = report.doubts
    assert doubt.code == "guarded-code" and "asserts_false and 3 more" in doubt.message


@pytest.mark.parametrize(
    "code",
    [
        "int nvrtcCompileProgram(); int f() { return nvrtcCompileProgram(); }",
        'const char* f() { return "libnvrtc.so.13"; }',
        'const char* f() { return "nvvm/libdevice/libdevice.10.bc"; }',
        'const char* f[] = {"cuModuleLoadDataEx", "nvptx64-nvidia-cuda"};',
        'const char* f[] = {"cuLibraryLoadFromFile", "bin/nvcc", "--cubin"};',
        'const char* f[] = {"cuModuleLoadData", ".target sm_%u\\n.address_size 64\\n"};',
        '__attribute__((section(".rodata.str1.1"))) const char f[] = "libnvrtc.so.13";',
    ],
)
@pytest.mark.parametrize("has_kernels", [True, False])
def test_kernels_compiled_at_run_time(cli, theirs, tmp_path, code, has_kernels):
    (tmp_path / "jit.c").write_text(code)
    apart = "-Wl,--unique=.rodata.str1.1"
    run("gcc", "-shared", "-fPIC", apart, tmp_path / "jit.c", "-o", tmp_path / "jit.so")
    files = {"toy/jit.so": tmp_path / "jit.so"}
    files |= {"toy/hopper.so": theirs / "hopper.so"} if has_kernels else {}
    outcome = cli(write_wheel(tmp_path / WHEEL_NAME, files), "--arch", "9.0")
    assert outcome.code == 0 and "through toy/jit.so" in outcome.out
    assert outcome.out.startswith(
        "toy 1.0 should run on an H100, but kernels that it compiles at run time were not seen."
    )


@pytest.mark.parametrize("text", ["cuModuleLoadData", "nvptx64-nvidia-cuda"])
def test_a_loaders_name_or_llvm_alone_makes_no_kernels(tmp_path, text):
    (source := tmp_path / "a.c").write_text(f'const char* f = "{text}";')
    run("gcc", "-shared", "-fPIC", source, "-o", tmp_path / "a.so")
    assert [each.code for each in verify(tmp_path / "a.so", "9.0").problems] == ["no-cuda-code"]


def test_other_libraries_probes_raise_no_doubt(theirs, toolkit, tmp_path):
    (source := tmp_path / "a.cu").write_text(
        "namespace mgpu { template <int> __global__ void dummy_k() {} "
        "template __global__ void dummy_k<0>(); }\n"
        "namespace cublas { __global__ void nopClusterDiscoveryTool() {} }"
    )
    probes = compile_cuda(toolkit, source, tmp_path / "a.o", ["sm_90"])
    report = verify(link(toolkit, tmp_path / "a.so", probes, theirs / "hopper.o"), "9.0")
    assert (len(report.kernels), verdicts(report)) == (3, "runs")


def test_doubts_are_not_listed_as_problems(cli, theirs, tmp_path):
    wheel = wheel_of(tmp_path, {"toy/hopper.so": theirs / "hopper.so"}, "triton")
    text = cli(wheel, "--arch", "GH200").out
    assert "Problems\n  other-cpu" in text and "Doubts\n  compiled-at-run-time" in text


@pytest.mark.parametrize(
    ("requirement", "verdict"), [("triton>=3", "doubt"), ('triton; extra == "x"', "runs")]
)
def test_kernel_compiler_among_the_requirements(theirs, tmp_path, requirement, verdict):
    wheel = wheel_of(tmp_path, {"toy/hopper.so": theirs / "hopper.so"}, requirement)
    assert verdicts(verify(wheel, "9.0")) == verdict


def test_server_code_on_a_jetson(theirs, tmp_path):
    arm = tmp_path / "arm.so"
    arm.write_bytes(patched((theirs / "plain86.so").read_bytes(), 18, bytes([EM_AARCH64])))
    report = verify(arm, "8.6", "8.7", ops=False)
    assert verdicts(report) == "runs doubt"
    assert "no sm_87 code was seen" in report.doubts[0].message
    assert verdicts(verify(theirs / "plain86.so", "8.7")) == "broken"
