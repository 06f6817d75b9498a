"""Real builds of the toy tree. They share one build folder, so each compiles only its change."""

import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from archwheel.arch.sm import Sm
from archwheel.build import plan, release
from archwheel.build.fetch import from_pypi
from archwheel.build.release import check_release
from archwheel.cli import main
from archwheel.errors import GapError
from archwheel.formats.manifest import LIBRARY_PATH
from archwheel.project.reader import read_project
from archwheel.project.stacks import find_stack
from archwheel.verify import verify_paths
from tests.build.toy_tree import archwheel, command, make_toy_tree, manifest_of, metadata_of

TWO_GPUS = ["--arch", "8.6;9.0", "--ops", "probe"]
ONE_GPU = ["--arch", "8.6", "--ops", "probe"]
KERNEL = "csrc/probe/sm80.cu"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return make_toy_tree(tmp_path_factory.mktemp("wheels") / "my sources")


@pytest.fixture(scope="module")
def wheel(tree):
    result = archwheel("build", tree, *TWO_GPUS)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


@pytest.fixture
def edit(tree, wheel):
    originals = {}

    def replace(name, old, new):
        text = originals.setdefault(name, (tree / name).read_text())
        assert old in text
        (tree / name).write_text(text.replace(old, new))

    yield replace
    for name, text in originals.items():
        (tree / name).write_text(text)


def images_in(wheel):
    (library,) = verify_paths([wheel]).libraries
    return sorted(map(str, library.image_bytes))


def test_each_variant_is_compiled_for_its_own_targets(tree, wheel):
    assert wheel.parent == tree / "dist"
    assert images_in(wheel) == ["sm_86", "sm_90", "sm_90a"]
    manifest = manifest_of(wheel)
    assert {
        variant.name: ([str(image) for image in variant.images], len(variant.kernels))
        for variant in manifest.ops["probe"].variants
    } == {"sm90a": (["sm_90a"], 1), "sm80": (["sm_86", "sm_90"], 1)}
    assert (manifest.stack.name, manifest.stack.cuda) == ("cu130", "13.0")
    assert re.findall(r"Requires-Dist: (t.*)", metadata_of(wheel)) == ["torch>=2.11"]


def test_only_the_compiled_op_is_registered(wheel, tmp_path):
    library = zipfile.ZipFile(wheel).extract(LIBRARY_PATH, tmp_path)
    script = (
        "import sys, torch; torch.ops.load_library(sys.argv[1]);"
        "print([name for name in torch._C._dispatch_get_all_op_names() if 'archwheel' in name])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, library], text=True)
    assert output.strip() == "['archwheel::probe']"


def test_the_tag_follows_the_binary_and_nothing_is_bundled(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if ".so" in name] == [LIBRARY_PATH]
        library = archive.extract(LIBRARY_PATH, tmp_path)
    headers = subprocess.check_output(["readelf", "--dynamic", "-V", library], text=True)
    needed = max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)))
    assert int(re.search(r"manylinux_2_(\d+)", wheel.name)[1]) >= max(needed, 28)
    assert "libcudart.so.13" in headers
    assert not re.search(r"libcuda\.so|RPATH|RUNPATH", headers)


def test_an_unchanged_rebuild_compiles_nothing(tree, wheel, tmp_path):
    hostile = {"NVCC_APPEND_FLAGS": "-arch=sm_75", "MAX_JOBS": "16"}
    result = archwheel("build", tree, *TWO_GPUS, "--out", tmp_path, **hostile)
    assert "no work to do" in result.stderr
    assert "ignoring NVCC_APPEND_FLAGS" in result.stderr
    assert "probe keeps at least this many warps on an SM: 16 on 8.6" in result.stderr
    assert (tmp_path / wheel.name).read_bytes() == wheel.read_bytes()


def test_another_folder_gives_the_same_bytes(wheel, fresh_tree):
    as_pip_installs_it = from_pypi("cuda-13.0-wheels", find_stack().pypi) / "nvidia/cu13"
    options = ["--no-compiler-cache", "--toolkit", as_pip_installs_it]
    hostile = {"NVCC_APPEND_FLAGS": "-arch=sm_75", "CXXFLAGS": "-O0", "MAX_JOBS": "4"}
    result = archwheel("build", fresh_tree, *TWO_GPUS, *options, **hostile)
    assert result.returncode == 0, result.stderr
    assert (fresh_tree / "dist" / wheel.name).read_bytes() == wheel.read_bytes()


def test_slices_are_cut_and_no_cubin_is_compiled_twice(tree, wheel, tmp_path):
    cut = archwheel("build", tree, *TWO_GPUS, "--slice", "--out", tmp_path / "cut")
    assert cut.returncode == 0, cut.stderr
    assert "csrc/" not in cut.stderr[cut.stderr.index("Cutting") :]
    slices = list(map(Path, cut.stdout.splitlines()))
    assert list(map(images_in, slices)) == [["sm_86"], ["sm_90", "sm_90a"]]
    check_release(slices, any_glibc=True)

    compiled = archwheel("build", tree, *ONE_GPU, "--out", tmp_path)
    assert "Cubins: 0 compiled, 1 from the compiler cache" in compiled.stderr
    alone = manifest_of(tmp_path / slices[0].name)
    assert alone.ops["probe"].variants == manifest_of(slices[0]).ops["probe"].variants


def test_a_release_refuses_a_large_wheel_and_a_wrong_glibc(tree, wheel, monkeypatch):
    project = replace(read_project(tree), max_fat_mb=(wheel.stat().st_size - 1) / 1e6)
    monkeypatch.setattr(release.pack, "manylinux_tag", lambda cpu: f"manylinux_2_17_{cpu}")
    with pytest.raises(GapError, match=r"(?s)the limit is.*is not manylinux_2_17"):
        check_release([wheel], project=project)


def test_fallbacks_and_tritons_gaps_are_recorded(tree, edit, tmp_path):
    edit("pyproject.toml", "# triton_check", "triton_check")
    options = ["--arch", "7.5;11.0", "--ops", "probe", "--allow-fallback", "--out", tmp_path]
    result = archwheel("build", tree, *options)
    assert result.returncode == 0, result.stderr
    manifest = manifest_of(result.stdout.strip())
    assert manifest.ops["probe"].fallback == (Sm(7, 5),)
    assert list(manifest.triton_gaps) == [Sm(11, 0)]
    assert "warning: Triton 3.6.0 cannot serve 11.0" in result.stderr


def test_a_wheel_of_fallbacks_alone_registers_nothing(tree, wheel, tmp_path):
    result = archwheel("build", tree, "--arch", "7.5", "--allow-fallback", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert [op.variants for op in manifest_of(result.stdout.strip()).ops.values()] == [(), ()]


@pytest.mark.parametrize(
    ("old", "new", "status", "hint"),
    [
        ("<fill_kernel, 0>", "<fill_kernel, 193 * 1024>", 1, "shared memory"),
        ("launch<fill_kernel, 0>(context, {1, 1}, p)", "fill_kernel<<<1, 1>>>(p)", 1, "launch<"),
        (
            "void run(",
            "void misnamed(",
            3,
            "no compiled source defines archwheel::probe::sm80::run",
        ),
        ("*p.out = 80;", "*p.out = ;", 3, "compiling failed"),
    ],
    ids=["shared memory", "bare launch", "undefined symbol", "syntax"],
)
def test_a_failed_build_leaves_no_wheel(tree, edit, tmp_path, old, new, status, hint):
    edit(KERNEL, old, new)
    result = archwheel("build", tree, *ONE_GPU, "--out", tmp_path)
    assert (result.returncode, hint in result.stderr) == (status, True), result.stderr
    assert not re.search("Traceback|killed", result.stderr)
    assert not list(tmp_path.iterdir())


def test_a_stub_in_the_last_slice_holds_back_the_first(tree, edit, tmp_path):
    edit(KERNEL, "*p.out = 80;", "\n#if __CUDA_ARCH__ < 900\n*p.out = 80;\n#endif\n")
    result = archwheel(
        "build", tree, "--arch", "8.6;12.1", "--ops", "probe", "--slice", "--out", tmp_path
    )
    assert result.returncode == 1
    assert re.search(r"(?s)Verified \S+sm86.*stub", result.stderr)
    assert not list(tmp_path.iterdir())


def test_a_target_that_the_planner_drops_fails_verification(tree, wheel, tmp_path, monkeypatch):
    planned = plan._images

    def forgetful(variant, arch):
        return (image for image in planned(variant, arch) if image.sm != Sm(8, 6))

    monkeypatch.setattr(plan, "_images", forgetful)
    assert main(["build", str(tree), *TWO_GPUS, "--out", str(tmp_path)]) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("stop", "status", "hint"),
    [
        (lambda build, compiler: os.kill(compiler, signal.SIGKILL), 3, "lack of memory"),
        (lambda build, compiler: os.killpg(build.pid, signal.SIGINT), 130, "interrupted"),
        (lambda build, compiler: build.kill(), -signal.SIGKILL, ""),
    ],
    ids=["killed compiler", "ctrl-c", "killed build"],
)
def test_a_stopped_build_says_why_and_resumes(tree, edit, tmp_path, stop, status, hint):
    # One compiler at a time: the kernel is finished when op.cpp starts to wait on the pipe.
    pipe = tree / f"csrc/stall{status}.h"
    os.mkfifo(pipe)
    edit(KERNEL, "= 80", f"= {status}")
    edit(
        "csrc/probe/op.cpp",
        "namespace archwheel::probe {",
        f'#include "{pipe.name}"\nnamespace archwheel::probe {{',
    )
    arguments = ["build", tree, *ONE_GPU, "--out", tmp_path]
    with (
        pipe.open("r+b", buffering=0),
        subprocess.Popen(
            command(*arguments),
            env=os.environ | {"MAX_JOBS": "1"},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as build,
    ):
        stop(build, reader_of(pipe, build))
        errors = build.communicate(timeout=120)[1]
    assert (build.returncode, hint in errors.splitlines()[-1]) == (status, True), errors
    assert not list(tmp_path.iterdir())
    wait_until_gone(build)

    pipe.unlink()
    pipe.touch()
    resumed = archwheel(*arguments)
    assert resumed.returncode == 0, resumed.stderr
    assert (KERNEL in errors, KERNEL in resumed.stderr) == (True, False)


def processes_of(build):
    """The live processes in the session that the build leads, as folders of /proc."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(process.name)) == build.pid and (process / "exe").exists():
                yield process


def reader_of(pipe, build):
    while build.poll() is None:
        for process in processes_of(build):
            with suppress(OSError):
                if pipe in map(Path.readlink, (process / "fd").iterdir()):
                    return int(process.name)
        time.sleep(0.1)
    pytest.fail(build.stderr.read())


def wait_until_gone(build):
    deadline = time.monotonic() + 120
    while left := list(processes_of(build)):
        assert time.monotonic() < deadline, [(each / "comm").read_text() for each in left]
        time.sleep(0.1)
