"""Whatever the rewriting gets wrong, no wheel is delivered."""

import pytest

from archwheel.binary.elf import PT_LOAD, Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.errors import GapError
from archwheel.slicing import cut
from tests.binary.samples import patched
from tests.slicing.samples import sliced


def first_image(elf):
    return find_fatbins(elf)[0].entries[0]


def row_of_last_load(elf):
    index = max(index for index, each in enumerate(elf.segments) if each.type == PT_LOAD)
    return elf.segment_table_offset + 56 * index


def addend_of_last_fatbin(elf):
    fatbins, table = elf.section(".nv_fatbin"), elf.section(".rela.dyn")
    rows = enumerate(elf.relocations(table))
    number = max(n for n, row in rows if 0 <= row.addend - fatbins.address < fatbins.size)
    return table.offset + 24 * number + 16


FAULTS = {
    "image": (lambda elf: first_image(elf).offset + 5000, "has other bytes"),
    "architecture": (lambda elf: first_image(elf).extent.start + 0x1C, "takes another image"),
    "host code": (lambda elf: elf.section(".text").offset, ".text differs"),
    "unwinding": (lambda elf: elf.section(".eh_frame").offset + 9, ".eh_frame differs"),
    "wrapper": (lambda elf: elf.section(".nvFatBinSegment").offset + 4, "Segment differs"),
    "moved table": (lambda elf: elf.section(".gnu.hash").offset, ".gnu.hash differs"),
    "dynamic": (lambda elf: elf.section(".dynamic").offset + 8, "dynamic entry"),
    "pointer": (addend_of_last_fatbin, "cannot be read"),
    "segment": (lambda elf: row_of_last_load(elf) + 8, "not aligned"),
    "access": (lambda elf: row_of_last_load(elf) + 4, "differs"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_byte_is_found(wheel, monkeypatch, fault):
    place, message = FAULTS[fault]
    rewritten = cut.rewritten

    def faulty(*arguments):
        data = b"".join(rewritten(*arguments))
        at = place(Elf(data))
        return [patched(data, at, bytes([data[at] ^ 2]))]

    monkeypatch.setattr(cut, "rewritten", faulty)
    with pytest.raises(GapError, match=f"{message}.*Nothing was written"):
        sliced(wheel)
    assert not list((wheel.parent / "out").iterdir())


def test_the_wrong_choice_of_image_is_found(wheel, monkeypatch):
    monkeypatch.setattr(cut, "kept_entries", lambda fatbin, *_: fatbin.entries[:1])
    with pytest.raises(GapError, match=r"8\.6 takes another image"):
        sliced(wheel)
