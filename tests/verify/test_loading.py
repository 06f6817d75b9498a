"""Will it load? Each answer about an environment is held against a real import there."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from archwheel.arch.sm import Sm
from archwheel.binary.elf import EM_AMDGPU, EM_INTELGT
from archwheel.verify import render_text
from tests.binary.samples import run
from tests.verify.helpers import verify
from tests.verify.loading_kit import (
    IN_TORCH,
    LINK_TORCH,
    OTHER_CPU,
    OTHER_EM,
    WITH_NEW_STRING,
    WITH_OLD_STRING,
    for_machine,
    outcome,
    package,
)
from tests.verify.packages import CPU, as_bytes, docker_files, package_files, tar_of

MINOR = sys.version_info.minor
INTERPRETER = """
#include <dlfcn.h>
void Py_Initialize(void) {}
void PyModuleDef_Init(void) {}
int main(int count, char** words) {
  while (*++words) if (!dlopen(*words, RTLD_NOW)) return 1;
}
"""
SYSTEM = [
    "libc.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libstdc++.so.6",
    "libm.so.6",
    "libgcc_s.so.1",
]
SYSTEM += ["ld-linux-x86-64.so.2" if CPU == "x86_64" else "ld-linux-aarch64.so.1"]


def healthy(kit):
    return package(kit.extension())


def vendored(kit):
    helper = kit.library("libhelper.so.1")
    core = kit.extension("helper", helper, "-Wl,-rpath,$ORIGIN/../toy.libs")
    return package(core) | {"toy.libs/libhelper.so.1": helper}


def loaded_by_hand(kit):
    helper = kit.library("libhelper.so.1")
    code = "import ctypes\nctypes.CDLL(__path__[0] + '/libhelper.so.1')\nfrom . import core"
    return package(kit.extension("helper", helper), code) | {"toy/libhelper.so.1": helper}


def lent_by_a_dependency(kit):
    code = "import ctypes\nctypes.CDLL(__path__[0] + '/libbase.so', ctypes.RTLD_GLOBAL)"
    kit.install("base", {"base/__init__.py": code, "base/libbase.so": kit.library("libbase.so")})
    return package(kit.extension("helper"), "import base\nfrom . import core")


def loaded_by_a_dependencys_dependency(kit, requirement="inner"):
    helper = kit.library("libinner.so")
    code = "import ctypes\nctypes.CDLL(__path__[0] + '/libinner.so')"
    kit.install("inner", {"inner/__init__.py": code, "inner/libinner.so": helper})
    first = "import inner" * (requirement == "inner")
    kit.install("base", {"base/__init__.py": first}, requires=[requirement])
    return package(kit.extension("helper", helper), "import base\nfrom . import core")


def left_to_a_dependencys_extra(kit):
    return loaded_by_a_dependencys_dependency(kit, 'inner; extra == "test"')


def builds_for_several_pythons(kit):
    core = kit.extension()
    builds = {f"toy/core.cpython-3{minor}-{CPU}-linux-gnu.so": core for minor in (MINOR, MINOR + 1)}
    return {"toy/__init__.py": "from . import core"} | builds


def builds_for_several_cpus(kit):
    core = kit.extension()
    builds = {f"toy/{CPU}/libk.so": core, f"toy/{OTHER_CPU}/libk.so": for_machine(core, OTHER_EM)}
    return package(core) | builds


def kernels_for_other_makes_of_gpu(kit):
    core = kit.extension()
    kernels = {"toy/a/gemm.co": EM_AMDGPU, "toy/a/gemm.zebin": EM_INTELGT}
    return package(core) | {path: for_machine(core, machine) for path, machine in kernels.items()}


def default_build_for_another_cuda(kit):
    older = kit.extension("helper", kit.library("libcudart.so.11.0"))
    return package(kit.extension(), hook=older, hook_cu11=older, hook_cu13=kit.extension())


def only_build_for_another_cuda(kit):
    older = kit.extension("helper", kit.library("libcudart.so.11.0"))
    return package(kit.extension(), hook=kit.library("libhook.so"), hook_cu11=older)


def optional_back_end(kit):
    extra = kit.extension("helper", kit.library("libabsent.so.4"), name="extra")
    code = "from . import core\ntry:\n from . import extra\nexcept ImportError:\n pass"
    return package(kit.extension(), code, extra=extra)


def required_back_end(kit):
    return optional_back_end(kit) | {
        "toy/__init__.py": "from .api import *",
        "toy/api.py": "import toy.extra",
    }


def required_beside_the_package(kit):
    files = optional_back_end(kit)
    files["extra.abi3.so"] = files.pop("toy/extra.abi3.so")
    return files | {"toy/__init__.py": "import extra"}


def no_search_path(kit):
    return loaded_by_hand(kit) | {"toy/__init__.py": "from . import core"}


def left_out(kit):
    return package(kit.extension("_Z11launch_gemmPfi"))


def newer_glibc(kit):
    return package(kit.extension("helper", kit.library("libm.so.6", version="GLIBC_2.99")))


def newer_libstdcxx(kit):
    return package(kit.extension("helper", kit.library("libstdc++.so.6", version="GLIBCXX_3.4.99")))


def older_release_of_a_library(kit):
    core = kit.extension("added", kit.library("libh.so.1", "added", "H_1"), "-Wl,-rpath,$ORIGIN")
    return package(core) | {"toy/libh.so.1": kit.library("libh.so.1", version="H_1")}


def other_python(kit):
    name = f"toy/core.cpython-3{MINOR + 1}-{CPU}-linux-gnu.so"
    return {"toy/__init__.py": "from . import core", name: kit.extension()}


def newer_python_api(kit):
    return package(kit.extension("PyUnicode_FromTheFuture"))


def no_torch(kit):
    return package(kit.extension(IN_TORCH, *LINK_TORCH))


@pytest.mark.parametrize(
    ("make", "verdict", "code", "words"),
    [
        (healthy, "runs", None, ""),
        (vendored, "runs", None, ""),
        (loaded_by_hand, "runs", None, ""),
        (lent_by_a_dependency, "runs", None, ""),
        (loaded_by_a_dependencys_dependency, "runs", None, ""),
        (left_to_a_dependencys_extra, "broken", "library-not-found", "libinner.so"),
        (builds_for_several_pythons, "runs", None, ""),
        (kernels_for_other_makes_of_gpu, "runs", None, ""),
        (default_build_for_another_cuda, "runs", None, ""),
        (only_build_for_another_cuda, "gap", "library-not-found", "hook_cu11"),
        (optional_back_end, "gap", "library-not-found", "libabsent.so.4"),
        (required_back_end, "broken", "library-not-found", "libabsent.so.4"),
        (required_beside_the_package, "broken", "library-not-found", "libabsent.so.4"),
        (no_search_path, "broken", "library-not-found", "libhelper.so.1"),
        (left_out, "broken", "undefined-symbol", "launch_gemm(float*, int)"),
        (newer_glibc, "broken", "symbol-version", "GLIBC_2.99"),
        (newer_libstdcxx, "broken", "symbol-version", "use a newer libstdc++"),
        (older_release_of_a_library, "broken", "undefined-symbol", "libh.so.1 lacks"),
        (other_python, "broken", "python-tag", f"built for Python 3.{MINOR + 1}"),
        (newer_python_api, "broken", "undefined-symbol", "another Python"),
        (no_torch, "broken", "library-not-found", "torch is not installed"),
    ],
)
def test_verdict_agrees_with_a_real_import(kit, make, verdict, code, words):
    kit.install("toy", make(kit), requires=["base"])
    found, causes = outcome(kit.prefix)
    assert (found, list(causes)) == (verdict, [code] if code else [])
    assert words in causes.get(code, "")
    assert (kit.python("import toy").returncode != 0) == (verdict == "broken")


@pytest.mark.parametrize("platform", ["any", f"linux_{CPU}"])
def test_builds_for_other_cpus_are_no_fault(kit, platform):
    kit.install("toy", builds_for_several_cpus(kit), tag=f"py3-none-{platform}")
    assert outcome(kit.prefix) == ("runs", {})
    assert not verify(kit.prefix, "9.0", ops=False).notes


def test_answer_tells_a_lost_back_end_from_the_loss_of_all_gpu_code(kit):
    kit.install("toy", files := optional_back_end(kit))
    assert render_text(verify(kit.prefix, "9.0")).startswith("toy 1.0 runs on an H100, except")
    provider = kit.extension("helper", kit.library("libcublas.so.13"), name="x")
    provider = provider.replace(b"PyInit_x", b"provider")
    (kit.site / "toy/extra.abi3.so").write_bytes(provider)
    (kit.site / "toy/core.abi3.so").write_bytes(
        files["toy/core.abi3.so"].replace(b".nv_fatbin", b".not_there")
    )
    report = verify(kit.prefix, "9.0")
    assert list(report.verdicts.values()) == ["gap"]
    assert render_text(report).startswith("toy 1.0 cannot use an H100 as it is installed")


def test_a_package_installed_for_two_cuda_lines_needs_only_one_to_load(kit):
    absent = kit.extension("helper", kit.library("libcublas.so.11"))
    kit.install("toy_cu11", {"toy_cu11/core.abi3.so": absent})
    kit.install("other_cu13", {"other_cu13/core.abi3.so": kit.extension()})
    assert outcome(kit.prefix, "toy_cu11")[0] == "broken"
    kit.install("toy_cu13", {"toy_cu13/core.abi3.so": kit.extension()})
    assert outcome(kit.prefix, "toy_cu11")[0] == "gap"
    assert "toy_cu13 loads in its place" in render_text(verify(kit.prefix, "9.0"))


def test_only_the_fault_that_stops_the_package_is_broken(kit):
    files = optional_back_end(kit) | {"toy/_C.abi3.so": left_out(kit)["toy/core.abi3.so"]}
    del files["toy/core.abi3.so"]
    kit.install("toy", files)
    problems = verify(kit.prefix, "9.0", ops=False).problems
    found = {each.code: each.verdict for each in problems}
    assert found == {"undefined-symbol": "broken", "library-not-found": "gap"}


@pytest.mark.parametrize(
    ("version", "symbol", "fix"),
    [(None, None, "install"), ("1", "older", "install"), ("2", "older", "reinstall")],
)
def test_a_torch_that_does_not_load_is_said_once_with_the_package_it_lacks(
    kit, version, symbol, fix
):
    nccl, c10 = kit.library("libnccl.so.2", "ncclNew"), kit.library("libc10.so")
    search = "-Wl,-rpath,$ORIGIN/lib:$ORIGIN/../nvidia/nccl/lib"
    main = kit.extension("ncclNew", nccl, c10, search, name="_C")
    files = {"torch/__init__.py": "from . import _C", "torch/_C.abi3.so": main}
    kit.install("torch", files | {"torch/lib/libc10.so": c10}, requires=["nvidia-nccl-cu13==2"])
    kit.install("toy", package(kit.extension(), "import torch"), requires=["torch"])
    if version:
        files = {"nvidia/nccl/lib/libnccl.so.2": kit.library("libnccl.so.2", symbol)}
        kit.install("nvidia_nccl_cu13", files, version=version)
    assert "nccl" in kit.python("import toy").stderr
    report = verify(kit.prefix, "9.0", ops=False)
    (problem,) = report.problems
    assert problem.message.startswith("torch 1.0 cannot load")
    assert problem.message.endswith(f"; {fix} 'nvidia-nccl-cu13==2', as torch asks")
    assert "toy 1.0 does not run on an H100: torch does not load." in render_text(report)
    assert outcome(kit.site / "toy")[0] == "broken"


@pytest.mark.parametrize(
    ("symbol", "words"), [(WITH_OLD_STRING, "another torch"), (WITH_NEW_STRING, "has the old ABI")]
)
def test_abi_of_an_early_torch(kit, symbol, words):
    c10 = kit.library("libc10.so", "_ZN3c106DeviceC1ERKSs")
    kit.install("torch", {"torch/__init__.py": "", "torch/lib/libc10.so": c10})
    kit.install("toy", package(kit.extension(symbol, c10, "-Wl,-rpath,$ORIGIN/../torch/lib")))
    assert symbol in kit.python("import toy").stderr
    assert words in outcome(kit.prefix)[1]["undefined-symbol"]


def test_torch_is_not_built_for_another_torch(kit):
    c10 = kit.library("libc10.so")
    inner = kit.extension(IN_TORCH, c10, "-Wl,-rpath,$ORIGIN,-soname,libtorch_python.so", name="x")
    (linked := kit.folder / "libtorch_python.so").write_bytes(inner)
    main = kit.extension("puts", linked, "-Wl,-rpath,$ORIGIN/lib", name="_C")
    files = {"torch/__init__.py": "from . import _C", "torch/_C.abi3.so": main}
    kit.install("torch", files | {f"torch/lib/{each.name}": each for each in (c10, linked)})
    assert IN_TORCH in kit.python("import torch").stderr
    assert "was left out" in outcome(kit.prefix, "torch")[1]["undefined-symbol"]


def test_one_file_that_loads_only_as_part_of_another(kit, tmp_path):
    (inner := tmp_path / "libinner.so").write_bytes(
        kit.extension("use_of_core", "-Wl,-soname,libinner.so", name="x")
    )
    flags = ["-Wl,-rpath,$ORIGIN,--defsym=use_of_core=use"]
    kit.install("toy", package(kit.extension("puts", inner, *flags)) | {"toy/libinner.so": inner})
    assert outcome(kit.site / "toy/libinner.so") == ("runs", {})
    assert kit.python("import toy").returncode == 0


def test_ld_library_path_counts(kit, monkeypatch):
    helper = kit.library("libhelper.so.1")
    kit.install("toy", package(kit.extension("helper", helper)))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(helper.parent))
    assert (outcome(kit.prefix), kit.python("import toy").returncode) == (("runs", {}), 0)


def test_beside_a_real_torch(kit):
    kit.share_torch()
    old_cuda, left_behind = kit.library("libcublasLt.so.11"), kit.library("libcublas.so.11")
    files = {"nvidia/cublas/lib/libcublas.so.11": left_behind}
    kit.install("nvidia_old", files | {"nvidia/cu11/lib/libcublasLt.so.11": old_cuda})
    cases = {
        "fits": (kit.extension(IN_TORCH, *LINK_TORCH), None),
        "made_global": (kit.extension("omp_get_max_threads", *LINK_TORCH), None),
        "found_by_torch": (kit.extension("helper", left_behind, *LINK_TORCH), None),
        "not_linked": (kit.extension("cublasCreate_v2", *LINK_TORCH), "cublasCreate_v2"),
        "other_torch": (kit.extension("_ZN3c107removedEv", *LINK_TORCH), "built for torch==1.13.1"),
        "other_abi": (kit.extension(WITH_OLD_STRING, *LINK_TORCH), "another C++ ABI"),
        "other_cuda": (kit.extension("helper", old_cuda, *LINK_TORCH), "built for CUDA 11"),
    }
    for name, (core, _) in cases.items():
        kit.install(name, {f"{name}/core.so": core}, requires=["torch==1.13.1"])
    kit.install(
        "either",
        {"either/ops_cuda11.so": cases["other_cuda"][0], "either/ops_cuda13.so": cases["fits"][0]},
    )
    attempts = "".join(
        f"try:\n import {name}.core\nexcept ImportError:\n print('{name}')\n" for name in cases
    )
    failed = kit.python(f"import torch\n{attempts}").stdout.split()
    assert failed == [name for name, (_, words) in cases.items() if words]
    rows = {each.name: each for each in verify(kit.prefix, "9.0", ops=False).distributions}
    assert [name for name, row in rows.items() if row.verdicts[Sm(9, 0)] != "runs"] == sorted(
        failed
    )
    for name in failed:
        (cause,) = rows[name].causes
        assert cause.verdict == "broken" and cases[name][1] in cause.message


def conda_install(prefix, name, files):
    record = json.dumps({"name": name, "version": "2", "files": list(files)})
    listed = {f"conda-meta/{name}-2-0.json": record, "conda-meta/history": ""}
    for path, content in (files | listed).items():
        (prefix / path).parent.mkdir(parents=True, exist_ok=True)
        (prefix / path).write_bytes(as_bytes(content))


def test_conda_environment_whose_torch_has_only_links_to_its_libraries(kit):
    prefix, site = kit.folder / "conda", "lib/python3.12/site-packages"
    newer = kit.library("libnewer.so.1")
    c10, as_rpath = kit.library("libc10.so"), "-Wl,--disable-new-dtags"
    kernels = kit.extension("helper", newer, as_rpath, name="none")
    libraries = {"libtorch_python.so": kernels, "libc10.so": c10}
    main = kit.extension("helper", c10, newer, as_rpath, "-Wl,-rpath,$ORIGIN/lib", name="_C")
    main = main.replace(b".nv_fatbin", b".not_there")
    files = {f"torch/lib/{name}": "" for name in libraries} | {"torch/_C.abi3.so": main}
    files = {f"{site}/{path}": each for path, each in package_files("torch", files).items()}
    conda_install(prefix, "pytorch", files)
    conda_install(prefix, "libtorch", {f"lib/{name}": each for name, each in libraries.items()})
    conda_install(prefix, "newer", {"lib/libnewer.so.1": newer, "lib/libz.so": "INPUT(-lc)"})
    conda_install(prefix, "toy", {"lib/libtoy.so": kit.extension("left_out")})
    conda_install(prefix, "cached", {f"pkgs/old/{site}/a.so": kit.extension("left_out")})
    for name in libraries:
        (prefix / site / "torch/lib" / name).unlink()
        (prefix / site / "torch/lib" / name).symlink_to(prefix / "lib" / name)
    # As in conda, only the interpreter's RPATH leads to the newer library.
    (prefix / "bin").mkdir()
    (source := kit.folder / "python.c").write_text(INTERPRETER)
    flags = ["-rdynamic", as_rpath, "-Wl,-rpath,$ORIGIN/../lib"]
    run("gcc", source, *flags, "-o", python := prefix / "bin/python3.12")
    run(python, prefix / site / "torch/lib/libtorch_python.so", prefix / site / "torch/_C.abi3.so")
    assert subprocess.run([python, prefix / "lib/libtoy.so"]).returncode == 1
    report = verify(prefix, "9.0", ops=False)
    rows = {
        row.label: row.verdicts[Sm(9, 0)] for row in report.distributions if row.has_device_code
    }
    assert (rows, report.notes) == ({"torch 1.0": "runs", "toy 2": "broken"}, [])


def test_conda_environment_with_no_python(kit):
    conda_install(prefix := kit.folder / "conda", "toy", {"lib/libtoy.so": kit.extension("lost")})
    verdict, causes = outcome(prefix)
    assert verdict == "broken" and "lost" in causes["undefined-symbol"]


def test_image_is_judged_by_its_own_system(kit, toolkit, tmp_path):
    site = f"usr/local/lib/python3.{MINOR}/site-packages"
    helper = kit.library("libhelper.so.1")
    core = kit.extension("helper", helper, "-Wl,--as-needed")
    system = {
        f"usr/lib/{name}": Path(
            subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        )
        for name in SYSTEM
    }
    layer = {
        f"{site}/{path}": content for path, content in package_files("toy", package(core)).items()
    }
    layer |= system | {"lib": (tarfile.SYMTYPE, "usr/lib"), "opt/extra/libhelper.so.1": helper}
    layer |= {
        "opt/cuda/libcudart.so.13": toolkit.cudart,
        "etc/ld.so.conf": "include ld.so.conf.d/*.conf",
    }
    layer |= {"etc/ld.so.conf.d/cuda.conf": "/opt/cuda"}
    image = tmp_path / "image.tar"
    image.write_bytes(tar_of(docker_files(layer, variables=["LD_LIBRARY_PATH=/opt/extra"])))
    assert outcome(image) == ("runs", {})
    image.write_bytes(tar_of(docker_files(layer)))
    verdict, causes = outcome(image)
    assert verdict == "broken" and "libhelper.so.1" in causes["library-not-found"]


@pytest.mark.parametrize(
    ("glibc", "python_stack", "library_stack", "is_refused"),
    [
        ("2.41", "noexecstack", "execstack", True),
        ("2.41", "noexecstack", "noexecstack", False),
        ("2.41", "execstack", "execstack", False),
        ("2.40", "noexecstack", "execstack", False),
    ],
)
def test_executable_stack(kit, tmp_path, glibc, python_stack, library_stack, is_refused):
    libc = kit.library("libc.so.6", version=f"GLIBC_{glibc}")
    (source := tmp_path / "a.c").write_text("void Py_Initialize(void) {} void PyInit_core(void) {}")
    for name, stack in ("python", python_stack), ("core.so", library_stack):
        flags = ["-nostdlib", "-shared", f"-Wl,--no-as-needed,-z,{stack}", libc]
        run("gcc", source, *flags, kit.library("libcuda.so.1"), "-o", tmp_path / name)
    files = package_files("toy", {"toy/core.so": tmp_path / "core.so"})
    layer = {f"usr/lib/python3.12/site-packages/{path}": each for path, each in files.items()}
    layer |= {"usr/lib/libc.so.6": libc, "usr/bin/python3.12": tmp_path / "python"}
    (image := tmp_path / "image.tar").write_bytes(tar_of(docker_files(layer)))
    _, causes = outcome(image)
    assert ("--clear-execstack" in causes.get("executable-stack", "")) == is_refused
