"""The x86-64 reader beside binutils, and on bytes that are not code."""

import random
import re
import subprocess
from itertools import pairwise

import numpy as np
import pytest

from archwheel.binary.trace import steps
from archwheel.binary.trace.lift_x86 import lift
from archwheel.binary.trace.x86.decode import split
from archwheel.binary.trace.x86.lengths import find_offsets, measure

RARE_FORMS = """
    movabs rax, 0x1122334455667788; movabs al, [0x1122334455667788]; mov ax, 0x1234
    test byte ptr [rip + 9], 1; not byte ptr [rip + 9]; test word ptr [rip + 9], 0x1234
    imul rax, [rip + 9], 0x12345; mov eax, [8 * rcx + 9]; enter 8, 0; ret 8; pop qword ptr [rax]
    bnd jmp .+999; notrack jmp rax; lock cmpxchg16b [rip + 9]; fld tbyte ptr [rip + 9]
    pshufb xmm0, [rip + 9]; palignr xmm0, [rip + 9], 3; vzeroupper; vpshufd ymm0, [rip + 9], 3
    vpternlogq zmm0{k1}, zmm1, [rip + 9]{1to8}, 3; vaddph zmm0, zmm1, [rip + 9]
    tileloadd tmm0, [rax + rbx]; vprotd xmm0, [rip + 9], 3; bextr eax, [rip + 9], 0x12345
    rorx rax, [rip + 9], 3; kmovq k1, [rip + 9]; xbegin .+999
"""


@pytest.fixture
def binutil(require_tool):
    def run(name, *arguments, **options):
        command = [require_tool(f"x86_64-linux-gnu-{name}"), *arguments]
        return subprocess.check_output(command, text=True, **options)

    return run


@pytest.fixture
def assemble(binutil, tmp_path):
    def run(text):
        binutil("as", "-o", tmp_path / "code.o", input=f".intel_syntax noprefix\n{text}\n")
        binutil("objcopy", "-O", "binary", "-j.text", tmp_path / "code.o", tmp_path / "code")
        return (tmp_path / "code").read_bytes()

    return run


@pytest.mark.parametrize("sample", ["rare forms", "libc"])
def test_lengths_and_targets_are_those_of_objdump(sample, binutil, assemble, tmp_path):
    if sample == "libc":
        file = binutil("gcc", "-print-file-name=libc.so.6").strip()
    else:
        assemble(RARE_FORMS)
        file = tmp_path / "code.o"
    listing = binutil("objdump", "--disassemble", "-j.text", "--insn-width=15", file)
    rows = re.findall(r"^ *(\w+):\t([0-9a-f ]+)\t(.*)", listing, re.MULTILINE)
    assert len(rows) >= 27
    for address, encoding, text in {row[1]: row for row in rows}.values():
        code = bytes.fromhex(encoding)
        if code[0] == 0x9B:  # objdump joins fwait to the instruction after it
            continue
        named = re.search(r"(?:%rip.*# |\b(?:call|j\w+|loop\w*) +)(?:0x)?([0-9a-f]+)\b", text)
        found, target = split(code + bytes(15), int(address, 16))
        assert (len(found), target) == (len(code), named and int(named[1], 16)), text


@pytest.mark.parametrize("filler", [b"", b"\0", b"\x66", b"\xe8"], ids=repr)
def test_the_bulk_reader_agrees_with_one_instruction_at_a_time(filler):
    """A run of one byte never brings a wrong guess back into step."""
    chance = random.Random(1)
    code = chance.randbytes(9001) + filler * 3000 + chance.randbytes(9000)
    bounds = [0, *sorted(chance.sample(range(1, 9000), 9)), len(code)]
    expected = set()
    for at, end in pairwise(bounds):
        while (found := measure(code[at:end]))[0]:
            expected.add((found[1], at, at + found[0]))
            at += found[0]
    found = {
        (offset, start, end)
        for offset, starts, ends in find_offsets(code, np.array(bounds[:-1]))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        if not any(start < bound < end for bound in bounds)
    }
    assert len(found) > 500
    assert found == {each for each in expected if each[0]}


def test_any_bytes_can_be_lifted():
    chance = random.Random(2)
    for _ in range(3000):
        escape = chance.choice([b"", b"\x0f", b"\x48", b"\x62", b"\xc4", b"\x67", b"\xf3\x0f"])
        code = escape + chance.randbytes(chance.randint(1, 12))
        assert 100 < lift(code, 100)[1] <= 100 + len(code)


@pytest.mark.parametrize(
    ("text", "forgotten", "kept"),
    [
        ("cqo", {"rdx"}, {"rax", "flags"}),
        ("mul rcx", {"rax", "rdx", "flags"}, {"rcx"}),
        ("xchg rbx, rcx", {"rbx", "rcx"}, {"flags"}),
        ("lock cmpxchg [rdi], rcx", {"rax", "flags"}, {"rdi"}),
        ("movsd xmm1, [rax]", {"zmm1.0"}, {"rax", "rsi", "flags"}),
        ("vmovdqu64 ymm1{k1}, [rax]", {"zmm1.0", "zmm1.3"}, {"rax"}),
        ("vmovw eax, xmm1", {"rax"}, {"rsp"}),
    ],
)
def test_what_is_not_modelled_is_forgotten(assemble, text, forgotten, kept):
    lifted, _ = lift(assemble(text), 0)
    results = {step.result for step in lifted if isinstance(step, steps.Forget)}
    assert forgotten <= results
    assert not kept & results
