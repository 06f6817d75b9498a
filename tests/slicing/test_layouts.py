"""A sliced library is smaller, and the loader and the usual tools still take it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from archwheel.binary.elf import SHT_RELR, Elf
from tests.binary.oracle import kernels_by_cuobjdump
from tests.slicing.samples import ARM, LIBRARY, PATCHELF, Layout, run, sliced_library

GOLD, LLD = "-fuse-ld=gold", "-fuse-ld=lld"
RELR = Layout("-Wl,-z,pack-relative-relocs")
LAYOUTS = [
    Layout(),
    Layout("-s -Wl,--build-id=none,--hash-style=sysv"),
    Layout("-Wl,-z,noseparate-code,-z,max-page-size=0x200000"),
    Layout(GOLD),
    Layout(LLD),
    RELR,
    Layout(rdc=True),
    Layout(GOLD, rdc=True),
    Layout(LLD, rdc=True),
    Layout(tools=ARM),
    Layout(GOLD, ARM),
    Layout(LLD, ARM),
    Layout(tools=ARM, rdc=True),
]
LONG_PATH = ":".join(["$ORIGIN/../elsewhere"] * 20)


def for_ampere(fatbins):
    """What a slice for 8.6 keeps. A fatbin with nothing for it keeps its smallest image."""
    return [
        {name: each[name] for name in ["sm_86" if "sm_86" in each else "sm_90"]} for each in fatbins
    ]


def patchelf(library, copy, *options):
    shutil.copy(library, copy)
    run(PATCHELF, "--add-rpath", LONG_PATH, *options, copy)
    return copy


def check_slice(maker, original, folder, tools=""):
    before = maker.loaded(original, tools)
    expected = for_ampere(before)
    library, _ = sliced_library(original, folder)
    assert maker.loaded(library, tools) == expected

    dropped = sum(len(b"".join(each.values())) for each in before) - sum(
        len(b"".join(each.values())) for each in expected
    )
    page = 65536 if tools else 4096
    assert original.stat().st_size - library.stat().st_size > max(dropped - 2 * page - 8192, 0)
    run("readelf", "--all", "--wide", library)

    run(f"{tools}strip", library, "-o", stripped := folder / "stripped.so")
    assert maker.loaded(stripped, tools) == expected
    assert stripped.stat().st_size < original.stat().st_size
    assert maker.loaded(patchelf(library, folder / "patched.so"), tools) == expected
    return library


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_each_layout(maker, layout, tmp_path):
    check_slice(maker, maker.library(layout), tmp_path, layout.tools)


def test_the_packed_layout_is_packed(maker):
    assert Elf(maker.library(RELR).read_bytes()).sections_of_type(SHT_RELR)


@pytest.mark.parametrize("layout", [Layout(), Layout(LLD), Layout(tools=ARM)], ids=str)
def test_a_library_that_patchelf_rewrote(maker, layout, tmp_path):
    original = patchelf(
        maker.library(layout), tmp_path / "first.so", "--set-soname", "libacme-1.so"
    )
    check_slice(maker, original, tmp_path, layout.tools)


@pytest.mark.parametrize("layout", [Layout(), Layout(rdc=True)], ids=str)
def test_a_slice_can_be_sliced_again(maker, layout, tmp_path):
    both, _ = sliced_library(maker.library(layout), tmp_path / "both", "8.6;9.0", together=True)
    check_slice(maker, both, tmp_path)


@pytest.mark.parametrize("layout", [Layout(), Layout(rdc=True)], ids=str)
def test_nvidias_own_tools_take_it(maker, layout, tmp_path):
    original = maker.library(layout)
    library, _ = sliced_library(original, tmp_path, "9.0")
    hopper = {key: n for key, n in kernels_by_cuobjdump(original).items() if key[0] == "sm_90"}
    assert hopper and kernels_by_cuobjdump(library) == hopper
    with_real_runtime = "import ctypes, sys; assert ctypes.CDLL(sys.argv[1]).host_check() == 42"
    run(sys.executable, "-S", "-c", with_real_runtime, library)


def test_symbols_follow_their_fatbins(maker, tmp_path):
    library, _ = sliced_library(maker.library(), tmp_path)
    elf = Elf(library.read_bytes())
    places = [symbol.value for symbol in elf.symbols if symbol.name == "fatbinData"]
    assert [elf.read(place, 4) for place in places] == [b"\x50\xed\x55\xba"] * 2


def test_auditwheel_repairs_it(maker, tmp_path, monkeypatch):
    sliced_library(maker.library(), tmp_path)
    (wheel,) = (tmp_path / "out").glob("*.whl")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    repair = ["repair", "--plat=auto", "--strip", "-w", tmp_path / "repaired", wheel]
    subprocess.run([sys.executable, "-m", "auditwheel", *repair], check=True)
    (repaired,) = (tmp_path / "repaired").glob("acme-1.0+sm86-*manylinux*.whl")
    shutil.unpack_archive(repaired, tmp_path / "site", "zip")
    assert list((tmp_path / "site").glob("acme.libs/libcudart-*"))
    assert maker.loaded(tmp_path / "site" / LIBRARY) == for_ampere(maker.loaded(maker.library()))
