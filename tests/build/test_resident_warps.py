"""A kernel that suits an H100 can starve a card with 100 KiB of shared memory an SM."""

import re

import pytest

from archwheel.arch.sm import Sm
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.build.resident_warps import count_resident_warps, describe, resident_warps
from tests.binary.oracle import cuobjdump
from tests.build.toy_tree import FAMILIES, MXFP8_SMS

# Two for each of an SM's four schedulers, so that one can issue while the other waits.
LEAST_WARPS = 8
# Bound by memory, and each of its four warps has as many bytes in flight as two others.
WIDE_DECODE = re.compile(r"decode_kernel.*Li128E")


@pytest.mark.parametrize(
    ("sm", "threads", "registers", "shared_bytes", "warps"),
    [
        (Sm(9, 0), 128, 239, 75800, 8),
        (Sm(8, 6), 128, 239, 75800, 4),
        (Sm(8, 6), 128, 64, 50176, 8),
        (Sm(8, 6), 128, 64, 50177, 4),
        (Sm(8, 0), 256, 129, 0, 8),
        (Sm(7, 5), 32, 16, 0, 16),
        (Sm(12, 0), 256, 32, 0, 32),
    ],
)
def test_the_count_follows_what_runs_out_first(sm, threads, registers, shared_bytes, warps):
    assert resident_warps(sm, threads, registers, shared_bytes) == warps


def test_the_build_names_each_ops_fewest():
    counts = {"a": {Sm(9, 0): {"k": 12}, Sm(12, 1): {"k": 8}, Sm(8, 6): {"j": 32, "k": 8}}, "b": {}}
    (line,) = describe(counts)
    assert line == "a keeps at least this many warps on an SM: 8 on 8.6, 12.1; 12 on 9.0"


def test_threads_and_registers_are_read_as_cuobjdump_reads_them(builds):
    *_, library = builds["8.6"]
    data, dump, wanted = library.read_bytes(), cuobjdump("-res-usage", "-elf", library), {}
    for number, image in re.findall(r"(?s)\narch = sm_(\d+)(.*?)(?=\narch = |\Z)", dump):
        bounds = r"(?s)\n\.nv\.info\.(\w+)\n.*?EIATTR_MAX_THREADS.*?Value:\s+(0x\w+)"
        threads = {name: int(count, 16) for name, count in re.findall(bounds, image)}
        for name, registers in re.findall(r"Function (\w+):\n\s*REG:(\d+)", image):
            wanted[name, int(number)] = threads[name], int(registers)
    entries = (entry for fatbin in find_fatbins(Elf(data)) for entry in fatbin.entries)
    cubins = [entry.open(data) for entry in entries if not entry.image.ptx]
    read = {(name, c.sm.number): c.launch_needs(name) for c in cubins for name in c.kernels}
    assert read == wanted


@pytest.mark.parametrize("target", FAMILIES + MXFP8_SMS)
def test_every_kernel_keeps_two_warps_on_each_scheduler(builds, target):
    sm, manifest, library = builds[target]
    for name, by_sm in count_resident_warps(library, manifest).items():
        variants = manifest.ops[name].variants_for(sm)
        assert set(by_sm[sm]) == {kernel for each in variants for kernel in each.kernels}
        for kernel, warps in by_sm[sm].items():
            assert warps >= LEAST_WARPS // (2 if WIDE_DECODE.search(kernel) else 1), kernel
