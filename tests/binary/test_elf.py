import re
import subprocess

import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.host import host_needs, unbound_imports
from tests.binary.samples import run

SOURCE = """
#include <stdio.h>
extern void absent(void), optional(void) __attribute__((weak));
static int values[80];
int* pointers[] = {values, values + 1, 0, values + 2, [70] = values + 3};
void call(void) { absent(); optional(); puts("text"); }
"""


@pytest.fixture(scope="module", params=["nopack-relative-relocs", "pack-relative-relocs"])
def library(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elf")
    (folder / "a.c").write_text(SOURCE)
    options = f"-Wl,-soname,liba.so.1,-z,{request.param}"
    run("gcc", "-shared", "-fPIC", options, folder / "a.c", "-o", folder / "a.so")
    return folder / "a.so"


def readelf(option, path):
    return subprocess.run(["readelf", "-W", option, path], capture_output=True, text=True).stdout


def test_sections_agree_with_readelf(library):
    row = r"\] (\S+) +\S+ +([0-9a-f]{16}) (\w+) (\w+)"
    listed = [
        (name, *(int(number, 16) for number in numbers))
        for name, *numbers in re.findall(row, readelf("-S", library))
    ]
    sections = Elf(library.read_bytes()).sections[1:]
    assert [(each.name, each.address, each.offset, each.size) for each in sections] == listed


def test_relocations_lead_to_their_targets(library):
    elf = Elf(library.read_bytes())
    address = {symbol.name: symbol.value for symbol in elf.symbols}
    targets = {each.offset: each.addend for each in elf.dynamic_relocations}
    found = {slot: targets.get(address["pointers"] + 8 * slot) for slot in (0, 1, 2, 3, 70)}
    values = address["values"]
    assert found == {0: values, 1: values + 4, 2: None, 3: values + 8, 70: values + 12}
    assert elf.string_at(elf.section(".rodata").address) == "text"


def test_what_it_needs_from_the_host(library):
    elf = Elf(library.read_bytes())
    listed = readelf("-V", library)
    versions = [tuple(map(int, each)) for each in re.findall(r"GLIBC_(\d+)\.(\d+)", listed)]
    assert host_needs(elf).glibc == ((2, 36) if "DT_RELR" in listed else max(versions))
    assert (elf.soname, elf.needed) == ("liba.so.1", ["libc.so.6"])
    assert unbound_imports(elf) == ["absent"]
