"""How many warps of each kernel fit on an SM. One that suits a large GPU can starve a small one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from archwheel.arch.image import choose_image
from archwheel.arch.sm import Sm, sm_table
from archwheel.binary.cubin import Cubin
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.formats.manifest import Manifest

# Every SM has slots for this many, and some for more, which no kernel misses.
ENOUGH_WARPS = 32
_ENOUGH_BLOCKS = 16

_WARP_THREADS = 32
_SCHEDULERS = 4
_REGISTERS_OF_A_SCHEDULER = 16384
_REGISTER_STEP = 8
_SHARED_STEP = 128
# From 8.0, the driver takes this much more for each block.
_RESERVED_SHARED_BYTES = 1024

# By op, then SM, then kernel.
Counts = Mapping[str, Mapping[Sm, Mapping[str, int]]]


def resident_warps(sm: Sm, threads: int, registers: int, shared_bytes: int) -> int:
    warps = -(-threads // _WARP_THREADS)
    warp_registers = _WARP_THREADS * _round_up(registers, _REGISTER_STEP)
    by_registers = _SCHEDULERS * (_REGISTERS_OF_A_SCHEDULER // warp_registers) // warps
    reserved = _RESERVED_SHARED_BYTES if sm.major >= 8 else 0
    block_bytes = _round_up(shared_bytes + reserved, _SHARED_STEP)
    by_shared = (sm_table()[sm].shared_bytes + reserved) // block_bytes
    return min(warps * min(by_registers, by_shared, _ENOUGH_BLOCKS), ENOUGH_WARPS)


def count_resident_warps(library: Path, manifest: Manifest) -> Counts:
    """Of the kernels whose block size is in their launch bounds and shared memory on record."""
    data = library.read_bytes()
    counts: dict[str, dict[Sm, dict[str, int]]] = {op: defaultdict(dict) for op in manifest.ops}
    for fatbin in find_fatbins(Elf(data)):
        entries = {entry.image: entry for entry in fatbin.entries if not entry.opaque}
        for sm in manifest.targets:
            image = choose_image(entries, sm)
            cubin = entries[image].open(data) if image else None
            if not isinstance(cubin, Cubin):
                continue
            for op, kernel, dynamic_bytes in _launches(manifest, sm):
                needs = cubin.launch_needs(kernel) if kernel in cubin.kernels else None
                if needs:
                    shared_bytes = dynamic_bytes + cubin.static_shared_bytes(kernel)
                    counts[op][sm][kernel] = resident_warps(sm, *needs, shared_bytes)
    return counts


def describe(counts: Counts) -> Iterator[str]:
    """A line for each op that has such a kernel."""
    for op, by_sm in counts.items():
        alike = defaultdict(list)
        for sm, kernels in sorted(by_sm.items()):
            alike[min(kernels.values())].append(str(sm))
        if alike:
            each = (f"{warps} on {', '.join(sms)}" for warps, sms in sorted(alike.items()))
            yield f"{op} keeps at least this many warps on an SM: {'; '.join(each)}"


def _launches(manifest: Manifest, sm: Sm) -> Iterator[tuple[str, str, int]]:
    for name, op in manifest.ops.items():
        for variant in op.variants_for(sm):
            for kernel, dynamic_bytes in variant.kernels.items():
                if kernel not in variant.unchecked:
                    yield name, kernel, dynamic_bytes


def _round_up(value: int, step: int) -> int:
    return max(-(-value // step), 1) * step
