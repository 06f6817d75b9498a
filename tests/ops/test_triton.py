"""The Triton fallback without a GPU: in the interpreter, and through the real compiler."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import pytest

import archwheel
from archwheel.arch.sm import Sm
from archwheel.build import triton_check
from archwheel.build.triton_check import check_triton
from archwheel.errors import GapError
from archwheel.project.reader import read_project

AMPERE, FUTURE = Sm(8, 6), Sm(11, 0)
ROOT = Path(__file__).parents[2]
PROJECT = read_project(ROOT)
OVERSIZED = '"ROWS": 128, "COLUMNS": 16, "DEPTH": 512'


def run_script(script, *first_paths, **settings):
    """Triton reads its settings once, so each needs a process."""
    paths = os.pathsep.join(map(str, [*first_paths, ROOT, *sys.path]))
    environment = os.environ | {"PYTHONPATH": paths, **settings}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_interpreter_agrees_with_the_reference():
    script = """
from tests.ops.calls import call, small_inputs, unnamed_faults
from tests.ops.triton_cases import *
for name, make in HARD_CASES.items():
    print(name, flush=True)
    check_triton(*make(device="cpu", dtype=torch.float16))
for op in ("sink_attention", "mxfp4_moe"):
    check_triton(op, small_inputs(op, "cpu", dtype=torch.bfloat16))
    check_triton(op, small_inputs(op, "cpu", size=0))
    assert unnamed_faults(op, small_inputs(op, "cpu"), "triton") == []
"""
    assert "padding-rows" in run_script(script, TRITON_INTERPRET="1")


def test_the_tiles_of_a_t4_agree_with_the_reference():
    script = """
from archwheel.arch.sm import Sm
from archwheel.ops import triton_launch
from tests.ops.triton_cases import *
triton_launch.device_sm = lambda device: Sm(7, 5)
for name in ("window", "one-slot-pages", "padding-rows"):
    check_triton(*HARD_CASES[name](device="cpu", dtype=torch.float16))
    print(name)
"""
    assert "padding-rows" in run_script(script, TRITON_INTERPRET="1")


def test_the_tiles_of_a_t4_spill_little(tmp_path):
    script = f"""
import subprocess
from archwheel.triton_kernels.ahead_of_time import *
from archwheel.triton_kernels.ahead_of_time import _SOURCES
path = {str(tmp_path / "cubin")!r}
for sources in _SOURCES.values():
    for source in sources("fp16", Sm(7, 5)):
        kernel = triton.compile(source, target=GPUTarget("cuda", 75, 32))
        open(path, "wb").write(kernel.asm["cubin"])
        subprocess.run([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path])
"""
    frames = [int(size) for size in re.findall(r"STACK:(\d+)", run_script(script))]
    assert len(frames) == 6 and max(frames) < 1024


PROBE = """
import sys
from archwheel.runtime.triton_probe import Sm, probe_triton
print(probe_triton(Sm(8, 6)), probe_triton(Sm(12, 1)), probe_triton(Sm(11, 0)), sep="\\n")
assert "torch" not in sys.modules
"""


@pytest.mark.skipif(distribution("triton").version != "3.6.0", reason="a fact about Triton 3.6.0")
def test_the_probe_asks_the_assembler_that_triton_would_use(nvcc):
    ampere, spark, thor = run_script(PROBE).splitlines()
    assert (ampere, spark) == ("None", "None")
    assert "does not know sm_110a" in thor and "export TRITON_PTXAS_BLACKWELL_PATH=" in thor
    mended = run_script(PROBE, TRITON_PTXAS_BLACKWELL_PATH=str(nvcc.with_name("ptxas")))
    assert mended.split() == ["None"] * 3


def test_a_broken_triton_is_a_reason_with_a_fix_that_leaves_its_version_to_torch(tmp_path):
    (tmp_path / "triton.py").write_text("raise OSError('libtriton.so is cut short')")
    reason, fix = run_script(PROBE, tmp_path).splitlines()[0].split(". Fix: ")
    assert "libtriton.so is cut short" in reason
    assert "torch==" in fix and "triton" not in fix.split("install")[-1]


@pytest.fixture
def triton_alone(tmp_path):
    """The installed Triton in a folder of its own, as the build has it."""
    triton = distribution("triton")
    folder = tmp_path / f"triton-{triton.version}"
    folder.mkdir()
    for name in ("triton", f"{folder.name}.dist-info"):
        (folder / name).symlink_to(triton.locate_file(name))
    return folder


def edited_package(tmp_path, name, old, new):
    package = shutil.copytree(Path(archwheel.__file__).parent, tmp_path / "edited/archwheel")
    path = package / "triton_kernels" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return replace(PROJECT, package_dir=package)


@pytest.mark.skipif(distribution("triton").version != "3.6.0", reason="a fact about Triton 3.6.0")
def test_a_gap_warns_unless_needed_and_a_second_check_starts_no_process(
    triton_alone, tmp_path, monkeypatch, nvcc
):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(nvcc.with_name("ptxas")))
    arguments = (triton_alone, [AMPERE, FUTURE])
    gaps = check_triton(
        *arguments, {"mxfp4_moe": [AMPERE], "fused_a_gemm": [FUTURE]}, tmp_path, PROJECT
    )
    assert list(gaps) == [FUTURE] and "does not know sm_110a" in gaps[FUTURE]

    monkeypatch.setattr(triton_check, "run_tool", lambda *_, **__: pytest.fail("not cached"))
    assert check_triton(*arguments, {"mxfp4_moe": []}, tmp_path, PROJECT) == gaps
    assert check_triton(*arguments, {"fused_a_gemm": [FUTURE]}, tmp_path, PROJECT) == gaps
    with pytest.raises(GapError, match=r"mxfp4_moe has no kernel for SM 11\.0.*sm_110a"):
        check_triton(*arguments, {"mxfp4_moe": [FUTURE]}, tmp_path, PROJECT)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("moe.py", "tl.sigmoid", "tl.sigmoidal"), "cannot compile mxfp4_moe"),
        (("moe.py", "import triton\n", "import os\nos.abort()\n"), "crashed"),
        (
            ("configs.py", '"ROWS": rows, "COLUMNS": MOE_COLUMNS, "DEPTH": depth', OVERSIZED),
            "bytes of shared memory, and SM 8.6 has 101376",
        ),
    ],
)
def test_a_broken_kernel_fails_the_build_that_depends_on_it(triton_alone, tmp_path, edit, words):
    package = edited_package(tmp_path, *edit)
    with pytest.raises(GapError, match=words):
        check_triton(triton_alone, [AMPERE], {"mxfp4_moe": [AMPERE]}, tmp_path, package)
