import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from numpy import base_repr

from archwheel.verify.demangler import Demangler
from archwheel.verify.names import demangle, short_name, with_short_names


def doubling_name(levels):
    """Each parameter is a pair of the one before it."""
    earlier = (f"S{base_repr(level, 36)}_" for level in range(levels))
    return "_Z1f1PIiiE" + "".join(f"S_I{each}{each}E" for each in earlier)


@pytest.mark.parametrize(
    ("mangled", "short"),
    [
        ("_Z4gemmIfLi16EEvPT_", "gemm<...>"),
        ("_ZN12_GLOBAL__N_14fillEPi", "fill"),
        (
            "_ZN7cutlass13device_kernelIN5flash3FwdILi1EEEEEvv",
            "cutlass::device_kernel<flash::Fwd<...>>",
        ),
        ("__nv_static_25__1a2b3c4d_4_a_cu_5e6f7a8b__Z4fillPi", "fill"),
        ("plain_c_name", "plain_c_name"),
        ("_Z999broken", "_Z999broken"),
    ],
)
def test_short_names(mangled, short):
    assert short_name(mangled) == short


def test_names_inside_a_sentence_are_shortened():
    assert with_short_names("it calls _ZN2ns4freeEPv in x_Zy") == "it calls ns::free in x_Zy"


@pytest.mark.parametrize("levels", [14, 30, 200])
def test_a_name_that_explodes_stays_mangled_and_spares_the_next(levels):
    demangler = Demangler()
    assert demangler.demangle(doubling_name(1)) == "f(P<int, int>, P<P<int, int>, P<int, int>>)"
    assert demangler.demangle(doubling_name(levels)) is None
    assert demangler.demangle("_Z4fillPi") == "fill(int*)"


def test_a_flood_of_such_names_ends_demangling():
    demangler = Demangler()
    assert {demangler.demangle(doubling_name(14)) for _ in range(10_000)} == {None}
    assert demangler.demangle("_Z4fillPi") is None


def test_invalid_names_do_not_end_demangling():
    demangler = Demangler()
    assert {demangler.demangle("_Z999broken") for _ in range(100)} == {None}
    assert demangler.demangle("_Z4fillPi") == "fill(int*)"


def test_a_line_break_cannot_shift_the_answers():
    assert demangle("_Z1av\n_Z1bv") == "_Z1av\n_Z1bv"
    assert demangle("_Z1cv") == "c()"


@pytest.mark.parametrize("kind", ["threads", "forks"])
def test_concurrent_callers_get_their_own_answers(kind):
    assert demangle("_Z7startedv") == "started()"
    names = [f"{kind}{number}" for number in range(300)]
    fork = multiprocessing.get_context("fork")
    with ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(3, fork) as pool:
        answers = list(pool.map(demangle, [f"_Z{len(name)}{name}v" for name in names]))
    assert answers == [f"{name}()" for name in names]


def test_modules_in_the_current_folder_are_not_run(tmp_path):
    (tmp_path / "pycxxfilt.py").write_text("open('ran', 'w')")
    program = "from archwheel.verify.names import demangle; print(demangle('_Z1fv'))"
    command = [sys.executable, "-P", "-W", "error", "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("f()\n", "")
    assert not (tmp_path / "ran").exists()
