"""Which images stay, and what the manifest says of them."""

import shutil
import struct

import pytest

from archwheel.arch.image import Image
from archwheel.arch.parse import parse_arch_list
from archwheel.arch.sm import Sm
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.errors import GapError, InputError
from archwheel.slicing import describe_wheel, slice_wheel
from archwheel.verify import verify_paths
from archwheel.verify.keep import is_nvidias, saved_bytes
from tests.binary.samples import patched
from tests.slicing.samples import (
    ARM,
    EVERY_GPU,
    LIBRARY,
    PATCHELF,
    SOURCES,
    Layout,
    extract,
    make_wheel,
    run,
    sliced,
    sliced_library,
)

AMPERE = Sm(8, 6)


def statuses(path, targets):
    report = verify_paths([path], targets)
    return {row.name: row.status for row in [*report.kernels, *report.ops]}


def entry_of(library, name):
    fatbin = find_fatbins(Elf(library.read_bytes()))[0]
    return next(entry for entry in fatbin.entries if str(entry.image) == name)


@pytest.mark.parametrize(
    ("arch", "version", "images"),
    [
        ("8.0", "sm80", [["sm_80"], ["sm_90"]]),
        ("RTX 4090", "sm89", [["sm_86"], ["sm_90"]]),
        ("10.3", "sm103", [["compute_80"], ["sm_100"]]),
        ("8.6;10.0", "sm86.sm100", [["compute_80", "sm_86"], ["sm_100"]]),
        ("8.6+PTX", "sm86.ptx86", [["compute_80", "sm_86"], ["sm_90"]]),
        ("9.0+PTX", "sm90", [["compute_80", "sm_90"], ["sm_90"]]),
        ("8.7", "sm87", [["compute_80", "sm_86"], ["sm_90"]]),
    ],
)
def test_a_slice_has_what_its_gpus_load(maker, wheel, arch, version, images):
    result = sliced(wheel, arch, together=True)
    assert [sorted(each) for each in maker.loaded(extract(result.path))] == images
    assert result.manifest.version == f"1.0+{version}"
    targets = result.manifest.targets
    assert statuses(result.path, targets) == statuses(wheel, targets) != {}


def test_a_jetson_keeps_the_server_cubin_that_it_may_run(maker, tmp_path):
    library, _ = sliced_library(maker.library(Layout(tools=ARM)), tmp_path, "8.7")
    assert sorted(maker.loaded(library, ARM)[0]) == ["compute_80", "sm_86"]


def test_ptx_is_promised_only_if_all_of_the_code_has_it(wheel):
    assert sliced(wheel, "8.6+PTX").manifest.images == (Image(AMPERE, ptx=True),)
    result = sliced(wheel, "9.0+PTX")
    assert result.manifest.images == ()
    assert "later GPUs are not promised" in result.notes[0]


@pytest.mark.parametrize(("arch", "floor"), [("8.6", 580), ("12.0", 610)])
def test_the_driver_floor_is_that_of_the_chosen_images(maker, tmp_path, arch, floor):
    library = maker.library()
    version_at = entry_of(library, "compute_80").extent.start + 0x18
    newer_ptx = patched(library.read_bytes(), version_at, struct.pack("<HH", 3, 9))
    manifest = sliced(make_wheel(tmp_path, {LIBRARY: newer_ptx}), arch).manifest
    assert (manifest.min_driver, manifest.stack.cuda) == (floor, "13.0")


def test_a_dead_kernel_is_still_known_as_dead(maker, tmp_path):
    images = ["-gencode=arch=compute_80,code=[sm_80,sm_86]", "-gencode=arch=compute_90,code=sm_90"]
    original = maker.library(Layout(), maker.cuda("-c", *images, SOURCES / "watcher.cu"))
    library, notes = sliced_library(original, tmp_path)
    assert sorted(maker.loaded(library)[-1]) == ["sm_86", "sm_90"]
    assert statuses(library, [AMPERE])["_Z7watcherPViPi"] == {AMPERE: "stub"}
    assert "keep a further image" in notes


def test_lto_ir_stays(maker, tmp_path):
    images = "-gencode=arch=compute_80,code=[sm_80,sm_86,lto_80]"
    unit = maker.cuda("-dc", images, SOURCES / "hopper.cu")
    linked = maker.cuda("-dlink", "-cudadevrt=none", "-arch=sm_86", unit)
    original = maker.library(Layout(), "-Wl,-z,muldefs", unit, linked)
    library, notes = sliced_library(original, tmp_path)
    before, after = (maker.loaded(each)[-1] for each in (original, library))
    assert after == {name: before[name] for name in ("sm_86", "compute_80?")}
    assert "LTO-IR" in notes


@pytest.mark.parametrize("section", [".rodata", ".nv_fatbin"])
def test_a_fatbin_that_is_data_stays_at_its_address(maker, tmp_path, section):
    fatbin = maker.cuda("-fatbin", EVERY_GPU, SOURCES / "hopper.cu")
    source = tmp_path / "data.s"
    source.write_text(
        f'.section {section},"a"\n.balign 8\nembedded: .incbin "{fatbin}"\n'
        '.section .note.GNU-stack,"",@progbits\n'
    )
    original = maker.library(Layout(), source)
    library, notes = sliced_library(original, tmp_path)
    (symbol,) = (each for each in Elf(original.read_bytes()).symbols if each.name == "embedded")
    assert (
        Elf(library.read_bytes()).read(symbol.value, fatbin.stat().st_size) == fatbin.read_bytes()
    )
    assert list(maker.loaded(library)[0]) == ["sm_86"]
    assert "loads as data stay whole (1)" in notes
    assert ("shrinks only the download" in notes) == (section == ".nv_fatbin")


def test_a_fatbin_with_an_unreadable_image_stays(maker, tmp_path):
    library = maker.library()
    original = tmp_path / "damaged.so"
    original.write_bytes(patched(library.read_bytes(), entry_of(library, "sm_90").offset, b"junk"))
    result, notes = sliced_library(original, tmp_path)
    assert [len(each) for each in maker.loaded(result)] == [4, 1]
    assert "cannot be read stay whole" in notes


def test_nvidias_libraries_are_untouched(maker, tmp_path):
    library = maker.library()
    renamed = shutil.copy(library, tmp_path / "renamed.so")
    run(PATCHELF, "--set-soname", "libcufft.so.12", renamed)
    theirs = {"acme.libs/libcublasLt-1a2b3c.so.13": library, "acme/fft.so": renamed}
    result = sliced(make_wheel(tmp_path, theirs | {LIBRARY: library}))
    for name, original in theirs.items():
        assert extract(result.path, name).read_bytes() == original.read_bytes()
        assert any(name in note and "licence" in note for note in result.notes)
    assert extract(result.path).stat().st_size < library.stat().st_size


@pytest.mark.parametrize(
    ("distribution", "library", "expected"),
    [
        ("nvidia-cudnn-cu13", "nvidia/any.so", True),
        ("torchvision", "torchvision.libs/libnvjpeg.36e11081.so.13", True),
        (None, "libcudnn_ops.so.9", True),
        ("torch", "torch/lib/libtorch_nvshmem.so", False),
        ("cupy", "cupy_backends/cuda/libs/cublas.cpython-311-x86_64-linux-gnu.so", False),
    ],
)
def test_whose_library_it_is(distribution, library, expected):
    assert is_nvidias(distribution, library) is expected


def test_the_estimate_is_what_a_slice_saves(maker, tmp_path):
    original = maker.library()
    library, _ = sliced_library(original, tmp_path)
    estimate = saved_bytes(find_fatbins(Elf(original.read_bytes())), [AMPERE])
    assert estimate == pytest.approx(original.stat().st_size - library.stat().st_size, abs=8192)


@pytest.mark.parametrize(
    ("version", "requirement", "specifier"),
    [
        ("1.0", "numpy", None),
        ("1.0", "torch; extra == 'test'", None),
        ("1.0", "torch", ""),
        ("1.0", "torch==2.10.0", ">=2.10.0,<2.10.1"),
        ("1.0", "Torch (>=2.4, <3, !=2.5.0)", ">=2.4,<3"),
        ("1.0", "torch~=2.9.1", ">=2.9.1,<2.10"),
        ("1.0", "torch==2.11.*", ">=2.11,<2.12"),
        ("1.0+cu12torch2.8cxx11abitrue", "torch", ">=2.8,<2.9"),
        ("1.0+pt211cu130", "torch>=1.8", ">=2.11,<2.12"),
    ],
)
def test_the_torch_that_it_needs(maker, tmp_path, version, requirement, specifier):
    name, metadata = f"acme-{version}-py3-none-linux_x86_64.whl", f"Requires-Dist: {requirement}\n"
    wheel = make_wheel(tmp_path, {LIBRARY: maker.library()}, name, metadata)
    stack = describe_wheel(wheel, parse_arch_list("8.6")).stack
    assert (stack.torch_specifier, stack.classic_abi) == (specifier, False)


def test_a_call_to_torchs_cxx_symbols_is_the_classic_abi(maker, tmp_path):
    source = tmp_path / "calls.cpp"
    source.write_text("namespace c10 { void warn(); }\nvoid calls() { c10::warn(); }\n")
    stack = sliced(make_wheel(tmp_path, {LIBRARY: maker.library(Layout(), source)})).manifest.stack
    assert (stack.torch_specifier, stack.classic_abi) == ("", True)


def test_no_slice_is_named_for_a_gpu_that_it_has_nothing_for(wheel, tmp_path):
    with pytest.raises(GapError, match=r"no code for 7\.5 \(it has .*sm_86.*archwheel build"):
        slice_wheel(wheel, parse_arch_list("8.6;7.5"), tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(GapError, match=r"made for 8\.6 and not for 9\.0"):
        sliced(sliced(wheel).path, "9.0")


def test_a_wheel_without_cuda_code(tmp_path):
    with pytest.raises(InputError, match="no library with CUDA code"):
        sliced(make_wheel(tmp_path, {"acme/__init__.py": ""}))
