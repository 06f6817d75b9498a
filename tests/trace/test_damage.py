"""Damaged and hostile libraries end in an error or in untraced ops, never in a crash or a hang."""

import random
from contextlib import suppress

import pytest

from archwheel.binary.buffer import FormatError
from archwheel.binary.elf import Elf
from archwheel.binary.trace import trace_library
from tests.trace.samples import CROSS, Build, trace_file

BUILDS = [Build(), Build(compiler=CROSS, flags="-O2 -fvisibility=hidden")]
READ = [".text", ".plt", ".eh_frame_hdr", ".eh_frame", ".rela.dyn", ".rela.plt", ".dynsym"]
ROUNDS = 40


def damaged(original, seed):
    """A copy with a few words of one section, or of the section table, overwritten."""
    chance, file = random.Random(seed), Elf(original)
    table = int.from_bytes(original[0x28:0x30], "little")
    regions = [(each.offset, each.size) for each in map(file.section, READ)]
    start, size = chance.choice([*regions, (table, len(original) - table), (0, 0x200)])
    data = bytearray(original)
    for _ in range(chance.choice([1, 4, size // 40 + 1])):
        width = chance.choice([1, 4, 8])
        at = start + chance.randrange(size - width) // width * width
        data[at : at + width] = chance.choice(
            [bytes(width), b"\xff" * width, chance.randbytes(width)]
        )
    return bytes(data)


@pytest.mark.parametrize("build", BUILDS, ids=str)
def test_random_damage_raises_nothing_but_a_format_error(compiler, build):
    original = compiler.library(build).read_bytes()
    whole, changed = trace_library(Elf(original)).ops, 0
    for seed in range(ROUNDS):
        ops = None
        with suppress(FormatError):
            ops = trace_library(Elf(damaged(original, seed))).ops
        changed += ops != whole
    assert changed > ROUNDS // 8, "the damage misses what the tracer reads"


def test_a_segment_outside_the_file_is_refused(compiler):
    data = bytearray(compiler.library(Build()).read_bytes())
    first_segments_offset = int.from_bytes(data[0x20:0x28], "little") + 8
    data[first_segments_offset : first_segments_offset + 8] = b"\xff" * 8
    with pytest.raises(FormatError, match="segment"):
        trace_library(Elf(bytes(data)))


def test_without_unwind_tables_the_ops_are_unknown(compiler):
    data = bytearray(compiler.library(Build()).read_bytes())
    data[Elf(bytes(data)).section(".eh_frame_hdr").offset] = 9
    (op,) = trace_library(Elf(bytes(data))).ops
    assert "unwind table" in op.untraced


@pytest.mark.parametrize(
    "obstacle",
    [
        "for (volatile long turn = 0; turn >= 0; turn = turn + 1) {}",
        "if (spread(60) == 1) return;",
    ],
    ids=["endless loop", "exponential calls"],
)
def test_start_up_code_that_never_ends_does_not_hide_an_op(compiler, tmp_path, obstacle):
    source = tmp_path / "endless.cpp"
    source.write_text(f"""
        extern "C" int aoti_torch_library_impl(void*, const char*, void (*)());
        static void nothing() {{}}
        static long spread(int n) {{ return n ? spread(n - 1) + spread(n - 1) : 1; }}
        __attribute__((constructor)) static void start() {{
          {obstacle}
          aoti_torch_library_impl(nullptr, "late::op", nothing);
        }}
    """)
    trace = trace_file(compiler.make("libendless.so", "g++", "-shared", "-fPIC", "-s", source))
    assert [op.name for op in trace.ops] == ["late::op"]


def test_a_registration_that_no_path_reaches_is_an_unknown_op(compiler, tmp_path):
    source = tmp_path / "handler.cpp"
    source.write_text("""
        extern "C" int aoti_torch_library_impl(void*, const char*, void (*)());
        void may_throw();
        static void nothing() {}
        __attribute__((constructor)) static void start() {
          try { may_throw(); } catch (...) { aoti_torch_library_impl(nullptr, "a::b", nothing); }
        }
    """)
    (op,) = trace_file(compiler.make("libhandler.so", "g++", "-shared", "-fPIC", source)).ops
    assert op.untraced == "the code that registers it could not be followed"
