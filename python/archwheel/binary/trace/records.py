"""The records that our own C++ leaves in a library: csrc/common/launch.h and variant.h."""

from collections.abc import Iterable, Iterator
from struct import Struct
from typing import NamedTuple

from archwheel.binary.trace.results import TracedVariant

_LAUNCH_TAG, _LAUNCH = b"archwheel.lnch1\0", Struct("<16x8xQ")
_VARIANT_TAG, _VARIANT = b"archwheel.vrnt1\0", Struct("<16x32s16s8x")


class LaunchRecord(NamedTuple):
    start: int
    shared_bytes: int

    @property
    def kernel_field(self) -> int:
        return self.start + len(_LAUNCH_TAG)

    @property
    def end(self) -> int:
        return self.start + _LAUNCH.size


class VariantRecord(NamedTuple):
    start: int
    op: str
    name: str

    @property
    def run_field(self) -> int:
        return self.end - 8

    @property
    def end(self) -> int:
        return self.start + _VARIANT.size


def launch_records(data: bytes, base: int = 0) -> Iterator[LaunchRecord]:
    for offset in _find(data, _LAUNCH_TAG, _LAUNCH.size):
        yield LaunchRecord(base + offset, *_LAUNCH.unpack_from(data, offset))


def variant_records(data: bytes, base: int = 0) -> Iterator[VariantRecord]:
    for offset in _find(data, _VARIANT_TAG, _VARIANT.size):
        op, name = (
            field.partition(b"\0")[0].decode(errors="replace")
            for field in _VARIANT.unpack_from(data, offset)
        )
        yield VariantRecord(base + offset, op, name)


def largest_launches(launches: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The most shared memory that each kernel is launched with."""
    return dict(sorted(launches))


def traced_variant(
    record: VariantRecord, kernels: Iterable[str], launches: Iterable[tuple[str, int]]
) -> TracedVariant:
    recorded = largest_launches(launches)
    return TracedVariant(record.op, record.name, recorded, frozenset(kernels).difference(recorded))


def _find(data: bytes, tag: bytes, size: int) -> Iterator[int]:
    offset = data.find(tag)
    while 0 <= offset <= len(data) - size:
        yield offset
        offset = data.find(tag, offset + size)
