"""Tiny projects on the real setuptools, torch, CMake and scikit-build-core."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.foreign.projects import (
    HOPPER_KERNEL,
    build,
    built,
    images,
    kernel,
    metadata,
    shell_project,
    write,
)

pytestmark = pytest.mark.projects

TORCH_SETUP = """
    import torch
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

    extensions = [CppExtension("tiny._cpu", ["shared.cpp"], define_macros=[("WHERE", "on_cpu")])]
    if torch.cuda.is_available():
        flags = {"nvcc": ["-arch=sm_%d%d" % torch.cuda.get_device_capability()]}
        options = dict(define_macros=[("WHERE", "on_gpu")], extra_compile_args=flags)
        extensions += [CUDAExtension("tiny._C", ["shared.cpp", "ops.cpp", "k.cu"], **options)]
    commands = {"build_ext": BuildExtension}
    setup(name="tiny", version="1.0", ext_modules=extensions, cmdclass=commands)
"""
TORCH_OPS = """
    #include <torch/library.h>
    extern "C" void twice(float*), hopper(float*);
    void twice_op(at::Tensor x) { twice(x.data_ptr<float>()); }
    void hopper_op(at::Tensor x) { hopper(x.data_ptr<float>()); }
    TORCH_LIBRARY(tiny, m) {
      m.def("twice(Tensor(a!) x) -> ()");
      m.def("hopper(Tensor(a!) x) -> ()");
    }
    TORCH_LIBRARY_IMPL(tiny, CUDA, m) {
      m.impl("twice", &twice_op);
      m.impl("hopper", &hopper_op);
    }
"""


def test_a_torch_extension_with_no_pyproject_and_an_op_for_newer_gpus(tmp_path):
    guarded = kernel("hopper").replace(
        "x[threadIdx.x] *= 2;", "\n#if __CUDA_ARCH__ >= 900\n*x = 1;\n#endif\n"
    )
    sources = {"ops.cpp": TORCH_OPS, "k.cu": kernel("twice") + guarded, "shared.cpp": "int WHERE;"}
    write(tmp_path / "p", {"setup.py": TORCH_SETUP, **sources})
    options, jobs = ["p", "--arch", "8.6;9.0", "--slice"], {"MAX_JOBS": "2"}
    refused = build(tmp_path, *options, env=jobs)
    assert (refused.returncode, "tiny::hopper" in refused.stderr) == (1, True), refused.stderr
    assert not list((tmp_path / "dist").iterdir())

    result = build(tmp_path, *options, "--ignore", "hopper", env=jobs)
    wheels = built(result)
    assert "Cubins: 0 compiled, 2 from the compiler cache" in result.stderr
    assert list(map(images, wheels)) == [[["sm_86"]], [["sm_90"]]]
    fields = metadata(wheels[0])
    assert fields["Version"] == "1.0+cu130.torch211.sm86"
    assert fields.get_all("Requires-Dist") == ["torch>=2.11,<2.12"]
    load = """if True:
        import ctypes, glob, sys, torch, zipfile
        zipfile.ZipFile(sys.argv[1]).extractall()
        (cpu,), (gpu,) = glob.glob("tiny/_cpu*"), glob.glob("tiny/_C*")
        torch.ops.load_library(gpu)
        torch.ops.tiny.twice, ctypes.CDLL(gpu).on_gpu, ctypes.CDLL(cpu).on_cpu
    """
    subprocess.run([sys.executable, "-c", load, wheels[0]], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "settings",
    [
        "set(CMAKE_CUDA_ARCHITECTURES native)",
        "set(CMAKE_CUDA_ARCHITECTURES 52 61)\nset(CMAKE_CUDA_SEPARABLE_COMPILATION ON)",
    ],
)
def test_a_scikit_build_core_project(tmp_path, settings):
    pyproject = """
        build-system.requires = ["scikit-build-core"]
        build-system.build-backend = "scikit_build_core.build"
        project = { name = "tiny", version = "2.0" }
    """
    cmake = f"""
        cmake_minimum_required(VERSION 3.24)
        {settings}
        project(tiny CXX)
        option(TINY_WITH_CUDA "Build the kernels" OFF)
        if(TINY_WITH_CUDA)
          enable_language(CUDA)
          find_package(CUDAToolkit REQUIRED)
          add_library(tiny SHARED k.cu)
          target_link_libraries(tiny CUDA::cublas CUDA::cuda_driver)
          install(TARGETS tiny DESTINATION tiny)
        endif()
    """
    files = {"pyproject.toml": pyproject, "CMakeLists.txt": cmake, "k.cu": kernel("k")}
    (wheel,) = built(build(tmp_path, write(tmp_path / "p", files), "--arch", "8.6;12.0f"))
    assert Path(wheel).name.startswith("tiny-2.0+cu130.sm86.sm120f-")
    assert {tuple(each) for each in images(wheel)} == {("sm_120f", "sm_86")}


def test_a_cmake_project_on_torchs_stable_abi_keeps_its_default_suffix(tmp_path):
    pyproject = """
        build-system.requires = ["scikit-build-core"]
        build-system.build-backend = "scikit_build_core.build"
        project = { name = "tiny", version = "2.0", dependencies = ["torch", "numpy"] }
    """
    cmake = """
        cmake_minimum_required(VERSION 3.24)
        if(NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST})
          set(TORCH_CUDA_ARCH_LIST "8.0;9.0a")
        endif()
        project(tiny CXX CUDA)
        find_package(Torch REQUIRED)
        add_library(tiny SHARED k.cu host.cpp)
        target_link_libraries(tiny ${TORCH_LIBRARIES})
        install(TARGETS tiny DESTINATION tiny)
    """
    host = "#include <torch/csrc/inductor/aoti_torch/c/shim.h>\nint f = aoti_torch_dtype_int8();"
    files = {"CMakeLists.txt": cmake, "k.cu": kernel("k"), "host.cpp": host}
    write(tmp_path / "p", {"pyproject.toml": pyproject, **files})
    (wheel,) = built(build(tmp_path, "p", "--arch", "9.0"))
    fields = metadata(wheel)
    assert (fields["Version"], images(wheel)) == ("2.0+cu130.sm90", [["sm_90a"]])
    assert sorted(fields.get_all("Requires-Dist")) == ["numpy", "torch>=2.11"]


def test_device_lto_is_kept_though_sccache_cannot_run_it(tmp_path):
    flags = "-dlto -arch=sm_80 -Xcompiler -fPIC"
    script = f"nvcc -dc {flags} k.cu\nnvcc -shared {flags} k.o -o pkg/libk.so"
    shell_project(tmp_path / "p", script, {"k.cu": kernel("k")})
    (wheel,) = built(build(tmp_path, "p", "--arch", "8.6"))
    # The linked code, and the relocatable object's PTX beside its LTO-IR.
    assert images(wheel) == [["compute_86"], ["sm_86"]]


def test_a_device_link_follows_an_object_that_needed_a_suffix(tmp_path):
    script = """
        for name in k plain; do nvcc -dc -Xcompiler -fPIC $name.cu; done
        nvcc -shared -Xcompiler -fPIC k.o plain.o -o pkg/libk.so
    """
    files = {"k.cu": kernel("k", HOPPER_KERNEL), "plain.cu": kernel("plain")}
    shell_project(tmp_path / "p", script, files)
    result = build(tmp_path, "p", "--arch", "9.0+PTX")
    (wheel,) = built(result)
    assert ["sm_90a"] in images(wheel)
    assert metadata(wheel)["Version"] == "1.0+cu130.sm90"
    assert "later GPUs are not promised" in result.stderr


def test_a_missing_module_names_the_option_that_adds_it(tmp_path):
    write(tmp_path / "p", {"setup.py": "import six\nraise SystemExit('error: six is here')"})
    assert "has six; add --with NAME" in build(tmp_path, "p", "--arch", "8.6").stderr
    assert "error: six is here" in build(tmp_path, "p", "--arch", "8.6", "--with", "six").stderr


def test_no_more_compilers_run_than_there_are_jobs(tmp_path):
    # A compiler that reads a pipe runs until the pipe is written.
    script = """
        mkfifo a.h b.h
        for name in a b; do echo "#include \\"$name.h\\"" > $name.cpp; done
        $CXX -c a.cpp & exec 3> a.h
        $CXX -c b.cpp 3>&- & timeout 3 sh -c ': > b.h' && echo "error: both ran" && exit 1
        exec 3>&-; : > b.h; wait; echo "error: one by one"; exit 1
    """
    shell_project(tmp_path / "p", script)
    for jobs, expected in ("1", "one by one"), ("2", "both ran"):
        result = build(
            tmp_path, "p", "--arch", "8.6", "--no-compiler-cache", env={"MAX_JOBS": jobs}
        )
        assert expected in Path(result.stderr.split()[-1]).read_text()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["interrupt", "terminate"])
def test_a_signal_ends_the_projects_processes(tmp_path, ending):
    pid = tmp_path / "pid"
    shell_project(tmp_path / "p", f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600")
    command = [sys.executable, "-m", "archwheel", "build", "p", "--arch=8.6", "--build-dir=work"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=restore) as process:
        while not pid.exists() and process.poll() is None:
            time.sleep(0.1)
        os.kill(process.pid, ending)
    assert process.returncode == 128 + ending
    status = Path("/proc", pid.read_text().strip(), "stat")
    assert not status.exists() or status.read_text().split()[2] == "Z"
