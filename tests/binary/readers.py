"""Every reader, driven to the end on given bytes. The property tests and the fuzzer share this."""

import tempfile
from contextlib import suppress
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.binary.buffer import FormatError
from archwheel.binary.cubin import Cubin
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import fatbins_of_file, find_fatbins
from archwheel.binary.host import host_needs, unbound_imports
from archwheel.binary.ptx import Ptx
from archwheel.binary.wheel import wheel_entries
from archwheel.verify.kernels import Question, judge_fatbin
from archwheel.verify.names import short_name

QUESTION = Question((Sm(8, 6), Sm(12, 1)), driver=580, every_image=True)


def judge(data, fatbins):
    for fatbin in fatbins:
        try:
            findings = judge_fatbin(data, fatbin, QUESTION)
        except FormatError as error:
            raise AssertionError("a bad image must not take its fatbin with it") from error
        for name in findings.kernels:
            short_name(name)


def read_library(data):
    elf = Elf(data)
    for table in ("segments", "symbols", "dynamic_relocations", "soname"):
        with suppress(FormatError):
            getattr(elf, table)
    host_needs(elf)
    unbound_imports(elf)
    judge(data, find_fatbins(elf))


def read_image_file(data):
    judge(data, fatbins_of_file(data))


def read_cubin(data):
    cubin = Cubin(data)
    for name in cubin.kernels:
        cubin.body(name)
        cubin.static_shared_bytes(name)
    return cubin.image, cubin.toolkit


def read_ptx(data):
    ptx = Ptx(data)
    for name in ptx.kernels:
        ptx.body(name)


def read_wheel(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        entries = wheel_entries(Path(file.name))
        return {entry.name: (entry.head(64), b"".join(entry.pieces())) for entry in entries}


READERS = {
    "library": read_library,
    "fatbin": read_image_file,
    "lz4": read_image_file,
    "cubin": read_cubin,
    "ptx": read_ptx,
    "wheel": read_wheel,
}


def valid_inputs(bodies, write_wheel, scratch):
    """One input that each reader accepts, from the folder that `compile_bodies` fills."""
    raw = (bodies / "raw.fatbin").read_bytes()
    payloads = {entry.image.ptx: entry.payload(raw) for entry in fatbins_of_file(raw)[0].entries}
    wheel = write_wheel(scratch / "a-1-py3-none-any.whl", {"a/code.ptx": payloads[True][:3000]})
    return {
        "library": (bodies / "bodies.so").read_bytes(),
        "fatbin": raw,
        "lz4": (bodies / "lz4.fatbin").read_bytes(),
        "cubin": payloads[False],
        "ptx": payloads[True],
        "wheel": wheel.read_bytes(),
    }
