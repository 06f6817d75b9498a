"""Whole builds with the real nvcc. test_backends.py has those that need the package index."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from archwheel.formats.manifest import Manifest
from tests.foreign.projects import (
    HOPPER_KERNEL,
    build,
    built,
    images,
    kernel,
    shell_project,
    snapshot,
    write,
)

LINK = "$CXX -shared *.o -lcudart_static -o pkg/libtiny.so"


@pytest.fixture(scope="module")
def stubborn(tmp_path_factory):
    """Built where the machine's own toolkit is a trap."""
    folder = tmp_path_factory.mktemp("stubborn")
    makefile = """
        all:
        \t/usr/local/cuda/bin/nvcc -c -Xcompiler -fPIC -gencode arch=compute_52,code=sm_52 plain.cu
        \tnvcc -c -Xcompiler -fPIC -arch=native --threads 64 native.cu
    """
    sources = {
        "Makefile": makefile,
        "plain.cu": kernel("plain"),
        "native.cu": "#include <cusparse.h>\n" + kernel("native"),
    }
    project = shell_project(folder / "my project", f"make\n{LINK} -lcuda", sources)
    trap = write(folder / "trap", {"nvcc": "#!/bin/sh\nexit 1"})
    (trap / "nvcc").chmod(0o755)
    before = snapshot(project)
    env = {"PATH": f"{trap}{os.pathsep}{os.environ['PATH']}"}
    result = build(folder, project, "--arch", "8.6;9.0", "--slice", env=env)
    return SimpleNamespace(result=result, unchanged=snapshot(project) == before, folder=folder)


def test_each_slice_has_its_gpu_whatever_the_project_hard_codes(stubborn):
    wheels = built(stubborn.result)
    assert list(map(images, wheels)) == [[["sm_86"]] * 2, [["sm_90"]] * 2]
    assert sorted(map(str, (stubborn.folder / "dist").iterdir())) == wheels
    assert stubborn.unchanged


def test_a_slice_is_named_for_what_it_fits(stubborn):
    wheel = built(stubborn.result)[0]
    assert Path(wheel).name.startswith("tiny-1.0+cu130.sm86-py3-none-manylinux_2_")
    manifest = Manifest.from_json(
        ZipFile(wheel).read("tiny-1.0+cu130.sm86.dist-info/archwheel.json")
    )
    assert (manifest.name, manifest.targets, manifest.stack.min_torch) == ("tiny", ((8, 6),), "")


def test_each_change_is_printed_once_and_each_source_is_compiled_once(stubborn):
    for text in (
        "asks nvcc for sm_52; building sm_86, sm_90 instead",
        "asks nvcc for native; building sm_86, sm_90 instead",
        "reading /usr/local/cuda in Makefile",
        "] plain.cu",
        "Cubins: 4 compiled",
    ):
        assert stubborn.result.stderr.count(text) == 1, stubborn.result.stderr


def test_a_source_that_needs_a_suffix_gets_it(tmp_path):
    script = f"for name in k fast plain; do nvcc -c -Xcompiler -fPIC $name.cu; done\n{LINK}"
    fast = "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#endif" + kernel("fast")
    files = {"k.cu": kernel("k", HOPPER_KERNEL), "fast.cu": fast, "plain.cu": kernel("plain")}
    shell_project(tmp_path / "p", script, files)
    result = build(tmp_path, "p", "--arch", "9.0", "--no-compiler-cache")
    assert images(*built(result)) == [["sm_90"], ["sm_90a"], ["sm_90a"]]
    assert "k.cu needs sm_90a in place of sm_90" in result.stderr


def test_a_gpu_that_a_source_cannot_serve_fails_the_build(tmp_path):
    script = f"nvcc -c -Xcompiler -fPIC -gencode arch=compute_90a,code=sm_90a k.cu\n{LINK}"
    shell_project(tmp_path / "p", script, {"k.cu": kernel("k", HOPPER_KERNEL)})
    result = build(tmp_path, "p", "--arch", "8.6", "--no-compiler-cache")
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "k.cu does not compile for 8.6" in result.stderr
    assert not list((tmp_path / "dist").iterdir())


def test_a_compile_error_shows_the_first_error_and_the_log(tmp_path):
    source = "#warning harmless\nint a = first_mistake;\nint b = second_mistake;"
    project = shell_project(tmp_path / "p", "nvcc -c $PWD/k.cu", {"k.cu": source})
    result = build(tmp_path, "p", "--arch", "8.6")
    assert result.returncode == 3
    assert f'{project}/k.cu(2): error: identifier "first_mistake"' in result.stderr
    assert "second_mistake" not in result.stderr
    assert "second_mistake" in Path(result.stderr.split()[-1]).read_text()


def test_a_cpu_only_build_fails_and_names_the_switch(tmp_path):
    files = {"k.cu": "", "c.cpp": "int c;", "setup.py": "os.getenv('TINY_NO_CUDA')"}
    shell_project(tmp_path / "p", f"$CXX -c -fPIC c.cpp\n{LINK}", files)
    result = build(tmp_path, "p", "--arch", "8.6", env={"TINY_NO_CUDA": "1"})
    assert result.returncode == 1
    assert "CPU-only" in result.stderr and "TINY_NO_CUDA=1" in result.stderr


def test_a_build_that_takes_a_finished_wheel_fails(stubborn, tmp_path):
    wheel = shlex.quote(built(stubborn.result)[0])
    shell_project(tmp_path / "p", f"python -m zipfile -e {wheel} .")
    result = build(tmp_path, "p", "--arch", "8.6")
    assert (result.returncode, "downloaded or prebuilt" in result.stderr) == (1, True)


def test_the_toolchains_exports_compile_and_link_against_the_libraries(tmp_path):
    headers = "".join(f"#include <{name}.h>\n" for name in ("cublas_v2", "cusolverDn", "cuda"))
    write(tmp_path, {"m.cpp": headers + "int main() { return cuInit(0) + cublasDestroy(0); }"})
    python = shlex.quote(sys.executable)
    script = f"""
        eval "$({python} -m archwheel toolchain)"
        nvcc m.cpp -lcublas -lcuda -Xlinker --allow-shlib-undefined -Xlinker --trace
        {python} -m archwheel plan --arch 8.6 | grep note: && exit 1
        echo "$CUDA_HOME"
    """
    lines = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True).splitlines()
    nvidias = [line for line in lines if "/libcu" in line]
    assert len(nvidias) >= 3 and all(line.startswith(lines[-1]) for line in nvidias), lines
