"""The machine code of every variant, on one SM of each family, as nvdisasm lists it."""

import re
import subprocess
from functools import cache

import pytest

from archwheel.build.miscompiles import odd_descriptors
from archwheel.project.table import kernel_table
from tests.binary.oracle import cuobjdump
from tests.build.toy_tree import FAMILIES, MXFP8_SMS, ROOT, archwheel

FAULTS = ROOT / "tests/build/sources/faults.cu"
# What a variant exists for. A compiler that fell back on something else would still be correct.
TENSOR_CORES, BULK_COPIES = r"\b\w*MMA\b", r"\b(UTMALDG|UBLKCP)\b"
MADE_FOR = {
    "sm80": [TENSOR_CORES, r"\bLDGSTS\b"],
    "sm90": [TENSOR_CORES, BULK_COPIES],
    "sm90_227k": [TENSOR_CORES, BULK_COPIES],
    "sm120f": [r"\bQMMA\.SF\.16832\.F32\.E2M1\.E4M3\.E8\b"],
    "sm90a": [r"\b[HQ]GMMA\b", BULK_COPIES],
}
LOCAL_MEMORY = r"\b(LDL|STL)\b"
ODD_DESCRIPTOR = r"\bLDGSTS\b.*desc\[UR\d*[13579]\]"


def listings(file, number):
    """Each kernel's instructions for one SM. That includes its `a` and `f` images."""
    found = {}
    for part in _disassembly(file).split("code for sm_")[1:]:
        if re.match(rf"{number}\D", part):
            found |= dict(each.split("\n", 1) for each in part.split("Function : ")[1:])
    return found


@cache
def _disassembly(file):
    return cuobjdump("-sass", file)


def kernels_with(pattern, kernels):
    return [name for name, listing in kernels.items() if re.search(pattern, listing)]


@pytest.fixture(autouse=True, scope="module")
def freed_disassembly():
    yield
    _disassembly.cache_clear()


def variants_on(sm, manifest):
    return {
        (name, each.name): each for name, op in manifest.ops.items() for each in op.variants_for(sm)
    }


def test_every_variant_is_compiled(builds):
    compiled = {key for sm, manifest, _ in builds.values() for key in variants_on(sm, manifest)}
    assert compiled == {
        (op.name, each.name) for op in kernel_table().values() for each in op.variants
    }


@pytest.mark.parametrize("family", FAMILIES + MXFP8_SMS)
def test_no_kernel_keeps_anything_in_local_memory(builds, family):
    sm, _, library = builds[family]
    stack_bytes = re.findall(r"Function (\S+):\n.*STACK:(\d+)", cuobjdump("-res-usage", library))
    assert stack_bytes
    assert [name for name, size in stack_bytes if size != "0"] == []
    assert kernels_with(LOCAL_MEMORY, listings(library, sm.number)) == []


@pytest.mark.parametrize("family", FAMILIES + MXFP8_SMS)
def test_no_copy_has_an_odd_descriptor(builds, family):
    sm, _, library = builds[family]
    kernels = listings(library, sm.number)
    assert kernels_with("LDGSTS", kernels)
    assert kernels_with(ODD_DESCRIPTOR, kernels) == []


@pytest.mark.parametrize("family", FAMILIES + MXFP8_SMS)
def test_each_variant_has_the_instructions_that_it_is_for(builds, family):
    sm, manifest, library = builds[family]
    kernels = listings(library, sm.number)
    for (op, name), variant in variants_on(sm, manifest).items():
        own = {kernel: kernels[kernel] for kernel in variant.kernels if kernel in kernels}
        for pattern in MADE_FOR.get(name, [TENSOR_CORES]):
            assert kernels_with(pattern, own), f"{op}'s {name} has no {pattern} on {sm}"


@pytest.mark.parametrize(
    ("family", "variant", "instruction"),
    [
        *((sm, "sm89", r"\bQMMA\.16832\.F32\.E4M3\.E4M3\b") for sm in ("8.9", "12.0", "12.1")),
        ("9.0", "sm90a", r"\bQGMMA\b.*E4M3"),
    ],
)
def test_8_bit_activations_reach_8_bit_tensor_cores(builds, family, variant, instruction):
    """Elsewhere ptxas turns the 8-bit mma.sync into conversions and 16-bit ones."""
    sm, manifest, library = builds[family]
    found = kernels_with(instruction, listings(library, sm.number))
    assert set(found) & set(variants_on(sm, manifest)["mxfp4_moe", variant].kernels)


@pytest.fixture(scope="module")
def faults(nvcc, tmp_path_factory):
    file = tmp_path_factory.mktemp("faults") / "faults.o"
    codes = ",".join(f"sm_{family.replace('.', '')}" for family in FAMILIES)
    options = ["-c", "-arch=compute_80", f"-code={codes}", "--no-compress", "-o", file]
    subprocess.run([nvcc, *options, FAULTS], check=True)
    return file


def odd_by_nvdisasm(file):
    numbers = [family.replace(".", "") for family in FAMILIES]
    return {
        (f"sm_{number}", kernel)
        for number in numbers
        for kernel in kernels_with(ODD_DESCRIPTOR, listings(file, number))
    }


def test_the_check_for_local_memory_can_fail(faults):
    assert kernels_with(LOCAL_MEMORY, listings(faults, 121)) == ["spills"]


def test_what_ptxas_miscompiles_is_found_on_every_family(faults):
    assert set(odd_descriptors(faults)) == odd_by_nvdisasm(faults)
    assert [kernel for _, kernel in odd_descriptors(faults)] == ["hinted"] * len(FAMILIES)


def test_a_build_refuses_it(fresh_tree, tmp_path):
    with (fresh_tree / "csrc/probe/sm80.cu").open("a") as source:
        source.write(FAULTS.read_text())
    result = archwheel("build", fresh_tree, "--arch=8.6", "--ops=probe", "--out", tmp_path / "out")
    assert result.returncode == 1, result.stderr
    assert "sm_86: hinted\nDrop L2::cache_hint" in result.stderr
    assert not list((tmp_path / "out").iterdir())


def test_the_descriptor_is_read_as_nvdisasm_reads_it_in_both_forms(faults, tmp_path):
    """With each copy's register one off, the good kernel turns bad."""
    data, swapped = faults.read_bytes(), tmp_path / "swapped.o"
    listing = "".join(listings(faults, 121).values())
    for lower, upper in set(re.findall(r"LDGSTS.*/\* 0x(\w+) \*/\s+/\* 0x(\w+)", listing)):
        word = int(upper + lower, 16)
        data = data.replace(word.to_bytes(16, "little"), (word ^ 1 << 64).to_bytes(16, "little"))
    swapped.write_bytes(data)
    assert ("sm_121", "plain") in odd_descriptors(swapped)
    assert set(odd_descriptors(swapped)) == odd_by_nvdisasm(swapped)
