"""Our own wheels. Each failure is shown on a library that was built or patched to have it."""

from dataclasses import replace
from platform import machine
from struct import pack

import pytest

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.errors import GapError
from archwheel.formats.manifest import (
    LIBRARY_PATH,
    MANIFEST_PATH,
    BuiltOp,
    BuiltStack,
    BuiltVariant,
    Manifest,
)
from archwheel.verify import require_verified
from tests.binary.oracle import kernels_by_cuobjdump, kernels_by_reader
from tests.binary.samples import compile_cuda, link, patched, run, write_wheel
from tests.verify.helpers import CSRC, SOURCES, compile_host, table, verify

OP, KERNEL, SHARED_BYTES = "archwheel::fill", "fill_kernel", 64 * 1024
WHEEL_NAME = f"archwheel-1.0-py3-none-linux_{machine()}.whl"
IMAGES = ["sm_86", "sm_121", "compute_90"]
SMALL_SMS = ["8.6", "8.9", "12.0", "12.1"]
VARIANT = BuiltVariant(
    "sm80", Sm(8, 0), None, tuple(map(Image.from_name, IMAGES)), {KERNEL: SHARED_BYTES}
)
MANIFEST = Manifest(
    version="1.0",
    platform=f"linux_{machine()}",
    stack=BuiltStack("cu130", "2.11.0", "3.6.0", "13.0", "2.11"),
    targets=(Sm(8, 6), Sm(12, 1)),
    ops={"fill": BuiltOp((VARIANT,))},
)


def with_variant(**changes):
    return replace(MANIFEST, ops={"fill": BuiltOp((replace(VARIANT, **changes),))})


@pytest.fixture(scope="module")
def build(toolkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    sources = [
        SOURCES / "our_op.cpp",
        *CSRC.glob("common/launch*.cpp"),
        CSRC / "common/context.cpp",
    ]
    host = [compile_host(toolkit, each, folder / f"{each.stem}.o") for each in sources]

    def library(fault="kNone", images=IMAGES, extra=()):
        variant = folder / f"{fault}-{'-'.join(images)}.o"
        if not variant.exists():
            flags = ["-std=c++20", f"-I{CSRC}", f"-DFAULT={fault}"]
            compile_cuda(toolkit, SOURCES / "variant.cu", variant, images, *flags)
        return link(toolkit, folder / "library.so", *host, variant, *extra).read_bytes()

    return library


@pytest.fixture(scope="module")
def sound(build):
    return build()


@pytest.fixture
def pack_wheel(tmp_path):
    def pack_it(library, manifest=MANIFEST, name=WHEEL_NAME):
        files = {LIBRARY_PATH: library, MANIFEST_PATH: manifest and manifest.to_json()}
        return write_wheel(tmp_path / name, {path: each for path, each in files.items() if each})

    return pack_it


def faults(wheel, *targets):
    problems = verify(wheel, *targets).problems
    return {(each.code, each.op, each.kernel, each.sm and str(each.sm)) for each in problems}


def test_sound_wheel_passes_on_its_own_targets_and_on_what_they_cover(sound, pack_wheel):
    report = require_verified(pack_wheel(sound))
    assert (report.targets, report.target_source) == (MANIFEST.targets, "manifest")
    assert table(report.ops) == {OP: "native native"}
    assert verify(pack_wheel(sound), "8.9").ok


def test_real_wheel_passes_and_agrees_with_cuobjdump(built_wheel, built_site):
    report = require_verified(built_wheel)
    assert set(table(report.ops).values()) == {"native native"}
    listed = kernels_by_cuobjdump(built_site / LIBRARY_PATH)
    assert listed == kernels_by_reader(built_site / LIBRARY_PATH)
    assert {name for _, name in listed} == {row.name for row in report.kernels}


def test_targets_are_those_asked_for_and_not_what_the_manifest_made_of_them(sound, pack_wheel):
    assert faults(pack_wheel(sound), "8.0", "8.6") == {("op-missing", OP, KERNEL, "8.0")}


def test_target_needs_native_code_though_ptx_would_run(sound, pack_wheel):
    assert faults(pack_wheel(sound), "9.0") == {("op-ptx", OP, KERNEL, "9.0")}
    with pytest.raises(GapError, match=r"(?s)archwheel::fill +ptx.*FAIL on 9\.0"):
        require_verified(pack_wheel(sound), [Sm(9, 0)])


def test_op_without_an_image_for_a_target(build, pack_wheel):
    found = faults(pack_wheel(build(images=["sm_86"])))
    assert {("op-missing", OP, KERNEL, "12.1"), ("manifest-mismatch", OP, KERNEL, "12.1")} <= found


def test_stub_in_the_chosen_image_and_in_the_ptx_for_later_gpus(build, pack_wheel):
    assert faults(pack_wheel(build("kStub"))) == {
        ("op-stub", OP, KERNEL, "12.1"),
        ("stub-image", OP, KERNEL, "9.0"),
    }


def test_kernel_that_belongs_to_no_op(build, pack_wheel, theirs):
    found = faults(pack_wheel(build(extra=[theirs / "hopper.o"])))
    assert found == {("orphan-kernel", None, "_ZN3toy13hopper_kernelEPi", "9.0")}


def asking_for(library, shared_bytes):
    return patched(library, library.index(b"archwheel.lnch1") + 24, pack("<Q", shared_bytes))


@pytest.mark.parametrize(
    ("shared_bytes", "too_small"),
    [
        (99 * 1024, []),
        (99 * 1024 + 1, SMALL_SMS),
        (193 * 1024, SMALL_SMS),
    ],
)
def test_dynamic_shared_memory_on_each_sm(sound, pack_wheel, shared_bytes, too_small):
    wheel = pack_wheel(
        asking_for(sound, shared_bytes), with_variant(kernels={KERNEL: shared_bytes})
    )
    assert faults(wheel) == {("shared-memory", OP, KERNEL, sm) for sm in too_small}


def test_shared_memory_is_read_from_the_library_and_not_taken_on_trust(sound, pack_wheel):
    found = faults(pack_wheel(asking_for(sound, 193 * 1024)))
    assert {("shared-memory", OP, KERNEL, "12.1"), ("manifest-mismatch", OP, KERNEL, None)} <= found


def test_static_shared_memory_counts_too(build, pack_wheel):
    report = verify(pack_wheel(build("kStaticShared")))
    assert {problem.code for problem in report.problems} == {"shared-memory"}
    messages = {str(problem.sm): problem.message for problem in report.problems}
    assert "65,536 dynamic and 40,960 static" in messages["8.6"]
    assert "65,536 dynamic and 40,960 static" in messages["12.1"]


def test_launch_that_leaves_no_record(build, pack_wheel):
    assert faults(pack_wheel(build("kDirectLaunch"))) == {("unrecorded-launch", OP, KERNEL, None)}


def test_undefined_symbol(build, pack_wheel, tmp_path):
    (tmp_path / "a.cpp").write_text("void never_compiled(int); void call() { never_compiled(1); }")
    run("g++", "-c", "-fPIC", tmp_path / "a.cpp", "-o", tmp_path / "a.o")
    (problem,) = verify(pack_wheel(build(extra=[tmp_path / "a.o"]))).problems
    assert problem.code == "undefined-symbol"
    assert "never_compiled" in problem.message


def test_unreadable_image_that_no_target_uses(sound, pack_wheel):
    (ptx,) = (entry for entry in find_fatbins(Elf(sound))[0].entries if entry.image.ptx)
    found = faults(pack_wheel(patched(sound, ptx.offset, bytes(16))))
    assert ("unreadable-image", None, None, None) in found


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (replace(MANIFEST, ops={**MANIFEST.ops, "more": BuiltOp((VARIANT,))}), "not registered"),
        (replace(MANIFEST, ops={"other": BuiltOp((VARIANT,))}), "fill is registered, and not in"),
        (with_variant(name="sm90"), "variant sm90 of archwheel::fill is only in the manifest"),
        (with_variant(name="sm90"), "variant sm80 of archwheel::fill is only in the library"),
        (
            with_variant(kernels={KERNEL: SHARED_BYTES, "ghost": 0}),
            "never launches the listed ghost",
        ),
        (with_variant(kernels={}), "launches fill_kernel, which the manifest omits"),
        (
            with_variant(kernels={KERNEL: 0}),
            "65,536 bytes of shared memory, and the manifest says 0",
        ),
        (with_variant(images=VARIANT.images[:2]), "compute_90 image that the manifest does not"),
        (with_variant(images=(*VARIANT.images, Image(Sm(8, 9)))), "manifest lists sm_89"),
        (replace(MANIFEST, targets=(Sm(8, 0), Sm(8, 6))), "neither a kernel nor a fallback on 8.0"),
        (replace(MANIFEST, ops={"fill": BuiltOp((VARIANT,), (Sm(8, 6),))}), "both a kernel and"),
        (replace(MANIFEST, platform="linux_riscv64"), "not linux_riscv64"),
        (replace(MANIFEST, stack=replace(MANIFEST.stack, cuda="12.8")), "needs libcudart.so.13"),
        (replace(MANIFEST, version="2.0"), "named 1.0 and its manifest 2.0"),
        (None, "has no manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_manifest_that_differs_from_the_library(sound, pack_wheel, manifest, words):
    report = verify(pack_wheel(sound, manifest), "8.6", ignore=["*"])
    assert any(
        words in each.message for each in report.problems if each.code == "manifest-mismatch"
    )


def test_manifest_without_its_library(pack_wheel):
    assert ("manifest-mismatch", None, None, None) in faults(pack_wheel(None))


@pytest.mark.parametrize(
    "tag", [f"manylinux_2_1_{machine()}", f"manylinux1_{machine()}", "linux_riscv64", "any"]
)
def test_platform_tag_that_promises_too_much(sound, pack_wheel, tag):
    wheel = pack_wheel(sound, name=f"archwheel-1.0-py3-none-{tag}.whl")
    assert faults(wheel) == {("platform-tag", None, None, None)}


def test_only_a_declared_fallback_passes(sound, pack_wheel):
    turing = Sm(7, 5)
    declared = replace(
        MANIFEST,
        targets=(turing, Sm(8, 6)),
        ops={"fill": BuiltOp((VARIANT,), (turing,)), "absent": BuiltOp((), (turing, Sm(8, 6)))},
    )
    report = require_verified(pack_wheel(sound, declared))
    assert table(report.ops) == {OP: "fallback native", "archwheel::absent": "fallback fallback"}
    assert faults(pack_wheel(sound), "7.5") == {("op-missing", OP, KERNEL, "7.5")}


@pytest.mark.parametrize("declared", ["absent", "fallback"])
def test_a_declaration_holds_on_gpus_that_run_the_targets_code(sound, pack_wheel, declared):
    def statuses(*cut):
        op = BuiltOp((), cut=cut, **{declared: (Sm(8, 6),)})
        manifest = replace(MANIFEST, targets=(Sm(8, 6),), ops={**MANIFEST.ops, "wide": op})
        report = verify(pack_wheel(sound, manifest), "8.0", "8.6", "8.9", "9.0")
        return table(report.ops)["archwheel::wide"]

    hopper = BuiltVariant("sm90", Sm(9, 0), None, (), {})
    assert statuses() == statuses(hopper) == f"missing {declared} {declared} missing"
    assert statuses(replace(hopper, min_sm=Sm(8, 9))) == f"missing {declared} missing missing"


def test_installed_copy_is_held_to_its_manifest(sound, tmp_path):
    library = tmp_path / LIBRARY_PATH
    library.parent.mkdir(parents=True)
    library.write_bytes(sound)
    (tmp_path / MANIFEST_PATH).write_text(with_variant(kernels={KERNEL: 1}).to_json())
    for path in tmp_path, library.parent, library:
        assert faults(path) == {("manifest-mismatch", OP, KERNEL, None)}


def test_several_slices_are_each_judged_on_their_own_targets(sound, pack_wheel, tmp_path):
    for number, sm in enumerate(MANIFEST.targets, 1):
        manifest = replace(MANIFEST, version=str(number), targets=(sm,))
        pack_wheel(sound, manifest, f"archwheel-{number}-py3-none-linux_{machine()}.whl")
    report = require_verified(tmp_path)
    assert [list(op.status) for op in report.ops] == [[Sm(8, 6)], [Sm(12, 1)]]
