"""A kernel that suits an H100 can starve a card with 100 KiB of shared memory an SM."""

import re

import pytest

from archwheel.arch.sm import Sm, sm_table
from archwheel.formats.manifest import LIBRARY_PATH
from tests.binary.oracle import cuobjdump
from tests.build.toy_tree import manifest_of

# Two for each of an SM's four schedulers, so that one can issue while the other waits.
LEAST_WARPS = 8
# Bound by memory, and each of its four warps has as many bytes in flight as two others.
WIDE_DECODE = re.compile(r"decode_kernel.*Li128E")
RESERVED_SHARED_BYTES = 1024
REGISTERS_OF_A_SCHEDULER = 16384


def resident_warps(sm, threads, registers, shared_bytes):
    warps = -(-threads // 32)
    by_registers = 4 * (REGISTERS_OF_A_SCHEDULER // (32 * -(-registers // 8) * 8)) // warps
    sm_bytes = sm_table()[sm].shared_bytes + RESERVED_SHARED_BYTES
    return warps * min(by_registers, sm_bytes // (shared_bytes + RESERVED_SHARED_BYTES))


@pytest.mark.parametrize(("sm", "warps"), [(Sm(9, 0), 8), (Sm(8, 6), 4)], ids=str)
def test_the_count_follows_shared_memory(sm, warps):
    assert resident_warps(sm, threads=128, registers=239, shared_bytes=75800) == warps


def test_every_kernel_keeps_two_warps_on_each_scheduler(built_wheel, built_site):
    variants = [each for op in manifest_of(built_wheel).ops.values() for each in op.variants]
    shared = {name: size for each in variants for name, size in each.kernels.items()}
    dump = cuobjdump("-res-usage", "-elf", built_site / LIBRARY_PATH)
    found = {}
    for number, image in re.findall(r"(?s)\narch = sm_(\d+)(.*?)(?=\narch = |\Z)", dump):
        sm = Sm.from_number(int(number))
        bounds = r"(?s)\n\.nv\.info\.(\w+)\n.*?EIATTR_MAX_THREADS.*?Value:\s+(0x\w+)"
        threads = {name: int(count, 16) for name, count in re.findall(bounds, image)}
        for name, registers in re.findall(r"Function (\w+):\n\s*REG:(\d+)", image):
            found[name, sm] = resident_warps(sm, threads[name], int(registers), shared[name])
    assert {name for name, _ in found} == set(shared)
    least = {name: LEAST_WARPS // (2 if WIDE_DECODE.search(name) else 1) for name in shared}
    assert {key: warps for key, warps in found.items() if warps < least[key[0]]} == {}
