import re
from struct import pack

import pytest

from archwheel.binary import limits
from archwheel.binary.body import Body
from archwheel.binary.buffer import FormatError
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import MAGIC, fatbins_of_file, find_fatbins
from archwheel.binary.ptx import Ptx
from tests.binary.oracle import cuobjdump, kernels_by_cuobjdump, kernels_by_reader
from tests.binary.samples import BODIES, FEW_IMAGES, IMAGES, patched, run

KERNELS = set(re.findall(r"^KERNEL (\w+)", BODIES.read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def library(bodies):
    return (bodies / "bodies.so").read_bytes()


@pytest.fixture(scope="module")
def images(library):
    (fatbin,) = find_fatbins(Elf(library))
    return {str(entry.image): entry.open(library) for entry in fatbin.entries}


def test_images_keep_their_suffixes(images):
    assert sorted(images) == sorted(IMAGES)


def test_kernels_agree_with_cuobjdump(bodies):
    ours = kernels_by_reader(bodies / "bodies.so")
    assert ours == kernels_by_cuobjdump(bodies / "bodies.so")
    assert {name for _, name in ours} == KERNELS


def test_ptx_agrees_with_cuobjdump(bodies, images):
    listed = re.findall(r"\.entry (\w+)", cuobjdump("-ptx", bodies / "bodies.so"))
    assert set(images["compute_86"].kernels) == set(listed) == KERNELS


@pytest.mark.parametrize("image", IMAGES)
def test_each_body_is_what_its_name_says(images, image):
    found = {name: images[image].body(name) for name in KERNELS}
    assert found == {name: Body[name.partition("_")[0].upper()] for name in KERNELS}


@pytest.mark.parametrize("image", IMAGES[:-1])
def test_static_shared_memory_leaves_out_the_reserve(images, image):
    sizes = {name: images[image].static_shared_bytes(name) for name in KERNELS}
    assert sizes == {**dict.fromkeys(KERNELS, 0), "works_with_4000_shared_bytes": 4000}


def test_cubins_name_their_toolkit_and_architecture(images, toolkit):
    cubins = [images[name] for name in IMAGES[:-1]]
    assert {cubin.toolkit for cubin in cubins} == {toolkit.version[:2]}
    assert [str(cubin.image) for cubin in cubins] == [
        "sm_75",
        "sm_86",
        "sm_90a",
        "sm_100",
        "sm_120",
    ]


def test_raw_lz4_and_zstd_give_the_same_code(bodies, library):
    files = {way: (bodies / f"{way}.fatbin").read_bytes() for way in ("raw", "lz4")}
    stored = [(data, fatbins_of_file(data)) for data in files.values()]
    stored.append((library, find_fatbins(Elf(library))))
    ways, contents = [], []
    for data, (fatbin,) in stored:
        entries = [entry for entry in fatbin.entries if str(entry.image) in FEW_IMAGES]
        ways.append({entry.compression for entry in entries})
        codes = {entry.image: entry.open(data) for entry in entries}
        contents.append({(i, k, code.body(k)) for i, code in codes.items() for k in code.kernels})
    assert ways == [{None}, {"lz4"}, {"zstd"}]
    assert contents[0] == contents[1] == contents[2]
    assert len(contents[0]) == 2 * len(KERNELS)


def test_fatbin_among_plain_data_is_found_and_its_magic_alone_is_not(bodies, tmp_path):
    source = tmp_path / "embed.s"
    decoy = ",".join(map(str, MAGIC + b"\xff" * 10))
    source.write_text(f'.section .rodata\n.byte {decoy}\n.incbin "{bodies / "raw.fatbin"}"\n')
    run("g++", "-shared", source, "-o", tmp_path / "embed.so")
    (fatbin,) = find_fatbins(Elf((tmp_path / "embed.so").read_bytes()))
    assert sorted(str(entry.image) for entry in fatbin.entries) == sorted(FEW_IMAGES)


def test_library_without_a_section_table(library):
    among_data = [each._replace(embedded=True) for each in find_fatbins(Elf(library))]
    assert find_fatbins(Elf(patched(library, 0x28, bytes(8)))) == among_data


@pytest.mark.parametrize(
    "offset", [0, 15, 16 + 4, 16 + 15], ids=["magic", "size", "header", "entry"]
)
def test_corrupt_container_is_never_skipped(library, offset):
    broken = patched(library, library.index(MAGIC) + offset, b"\x01")
    with pytest.raises(FormatError, match="corrupt"):
        find_fatbins(Elf(broken))


def test_image_past_the_limit_is_refused_before_it_is_unpacked(library):
    huge = patched(library, library.index(MAGIC) + 16 + 0x38, pack("<Q", 1 << 40))
    with pytest.raises(FormatError, match="past the limit"):
        find_fatbins(Elf(huge))


@pytest.mark.parametrize("limit", ["MAX_IMAGES_PER_LIBRARY", "MAX_IMAGE_BYTES_PER_LIBRARY"])
def test_limits_on_a_whole_library(library, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, len(IMAGES) - 1)
    with pytest.raises(FormatError, match="limit"):
        find_fatbins(Elf(library))


@pytest.mark.parametrize("change", [-1, 1])
def test_image_must_have_the_length_it_declares(library, change):
    entry = find_fatbins(Elf(library))[0].entries[0]
    with pytest.raises(FormatError, match="wrong length"):
        entry._replace(size=entry.size + change).open(library)


@pytest.mark.parametrize(
    ("code", "body"),
    [
        ("// st.global.u32 [%rd1], 0;\nret;", Body.EMPTY),
        ("st.u32 [%SP+0], %r1;\ncall.uni (retval0), vprintf, (param0);", Body.PRINTF),
        ("st.shared.u32 [%r1], 0;\nst.local.u32 [%rd1], 0;", Body.EMPTY),
        ("@%p1 st.volatile.global.u32 [%rd1], 0;", Body.WORKS),
        ("multimem.st.relaxed.sys.global.f32 [%rd1], %f1;", Body.WORKS),
        ("wmma.store.d.sync.aligned.row.m16n16k16.f32 [%rd1], {%f1}, 16;", Body.WORKS),
        ("cp.async.bulk.global.shared::cta.bulk_group [%rd1], [%r1], 16;", Body.WORKS),
        ("cp.async.cg.shared.global [%r1], [%rd1], 16;", Body.WATCHES),
        ("call.uni elsewhere, ();", Body.WORKS),
    ],
)
def test_ptx_instructions(code, body):
    neighbour = ".func other()\n{\nst.global.u32 [%rd1], 0;\n}\n"
    text = f".version 8.0\n.extern .entry declared();\n.entry k()\n{{\n{code}\n}}\n{neighbour}"
    ptx = Ptx(text.encode())
    assert {name: ptx.body(name) for name in ptx.kernels} == {"k": body}
