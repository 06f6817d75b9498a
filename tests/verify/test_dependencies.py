"""Ops that call into a library of another distribution."""

import pytest

from tests.binary.samples import link, run
from tests.verify.helpers import compile_ops, install, table, verify, wheel_of

BODIES = {
    "plain": "void launch_far(int* x, int n) { *x = n; }",
    "kernels": "void launch_hopper(int*); void launch_far(int* x, int) { launch_hopper(x); }",
    "opaque": "#include <dlfcn.h>\nvoid launch_far(int* x, int) { dlsym(x, (char*)x); }",
}
# More code than is read of a library that has neither ops nor kernels.
BODIES["large"] = BODIES["opaque"] + '\nasm(".text\\n.skip 3000000");'


@pytest.fixture(scope="module")
def built(made_once, toolkit, theirs):
    """Several builds of libfar_away.so, and an op that calls it, with and without CUDA."""

    def build(folder):
        for name, body in BODIES.items():
            (folder / f"{name}.cpp").write_text(body)
            kernels = [theirs / "hopper.o"] if name == "kernels" else []
            flags = ["-fPIC", "-Wl,-soname,libfar_away.so", "-Wl,-rpath,$ORIGIN/../runtime"]
            link(toolkit, folder / f"{name}.so", *flags, folder / f"{name}.cpp", *kernels)
        ops = compile_ops(toolkit, folder / "ops.o", ["far"])
        needs = [ops, folder / "plain.so", "-Wl,-rpath,$ORIGIN/../far:$ORIGIN/../runtime"]
        link(toolkit, folder / "cuda.so", *needs, theirs / "portable.o")
        run("g++", "-shared", *needs, "-o", folder / "cpu.so")

    return made_once("dependencies", build)


@pytest.mark.parametrize(
    ("library", "requires", "status"),
    [
        ("cuda.so", ["acme-far-away"], "host"),
        ("cuda.so", ["numpy"], "unknown"),
        ("cpu.so", [], "host"),
    ],
)
def test_in_a_bare_wheel(built, theirs, tmp_path, library, requires, status):
    files = {"toy/ops.so": built / library, "toy/kernels.so": theirs / "hopper.so"}
    assert table(verify(wheel_of(tmp_path, files, *requires), "9.0").ops) == {"toy::far": status}


@pytest.mark.parametrize(
    ("build", "statuses"),
    [("plain", "host host"), ("opaque", "host host"), ("kernels", "missing native")],
)
@pytest.mark.parametrize("by_name", [True, False])
def test_installed_dependency_is_followed(built, tmp_path, monkeypatch, build, statuses, by_name):
    install(tmp_path, "toy", {"toy/ops.so": built / "cuda.so"})
    install(tmp_path, "other", {"far/libfar_away.so": built / f"{build}.so"})
    monkeypatch.syspath_prepend(tmp_path)
    report = verify("toy" if by_name else tmp_path, "8.6", "9.0")
    assert table(report.ops) == {"toy::far": statuses}
    if by_name:
        assert [row.path for row in report.libraries] == ["toy/ops.so"]


def test_go_between_in_the_same_wheel_is_followed(built, tmp_path):
    files = {"toy/ops.so": built / "cpu.so", "far/libfar_away.so": built / "kernels.so"}
    assert table(verify(wheel_of(tmp_path, files), "8.6", "9.0").ops) == {
        "toy::far": "missing native"
    }


def test_library_too_large_to_follow_is_harmless_without_cuda(built, tmp_path):
    files = {"toy/ops.so": built / "cuda.so", "far/libfar_away.so": built / "large.so"}
    assert table(verify(wheel_of(tmp_path, files), "9.0").ops) == {"toy::far": "host"}


def test_ops_of_a_library_that_compiles_its_kernels_are_a_doubt(toolkit, tmp_path):
    (tmp_path / "jit.cpp").write_text(
        f"""{BODIES["opaque"]}
        extern "C" int nvrtcCompileProgram();
        void launch_compiled(int*, int) {{ nvrtcCompileProgram(); }}"""
    )
    ops = compile_ops(toolkit, tmp_path / "ops.o", ["far", "compiled"])
    library = link(toolkit, tmp_path / "jit.so", "-fPIC", ops, tmp_path / "jit.cpp")
    report = verify(wheel_of(tmp_path, {"toy/jit.so": library}, "nvidia-cuda-nvrtc"), "9.0")
    assert set(table(report.ops).values()) == {"unknown"}
    assert {(each.op, each.code) for each in report.doubts if each.op} == {
        ("toy::far", "compiled-at-run-time"),
        ("toy::compiled", "compiled-at-run-time"),
    }
