"""The tracer on published wheels, checked against what it does not read itself."""

import mmap
import re
import tempfile
import zipfile
from functools import cache

import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.trace import link_libraries, trace_library

BOTH_CPUS = ["vllm==0.17.0", "vllm==0.35.0", "sglang-kernel==0.4.10", "torchvision==0.29.1"]
WHEELS = [(name, cpu) for name in BOTH_CPUS for cpu in ("x86_64", "aarch64")]
# 0.0.22 is for CUDA 11. It and 0.0.27 have the old C++ string ABI.
WHEELS += [(f"xformers=={each}", "x86_64") for each in ("0.0.22", "0.0.27.post2", "0.0.32.post2")]
# DeepGEMM ships no kernels: it compiles them on first use.
JUST_IN_TIME = "deep_gemm::"
SCHEMA = re.compile(rb"(?<=\0)(?:\w+::)?([A-Za-z_]\w*(?:\.\w+)?)\([^\0]*\) *-> *[^\0]+(?=\0)")

# For each op, a part of the names of all its kernels, from reading the projects' sources.
OWN_KERNELS = {
    "vllm==0.17.0": {
        "_C::dsv3_fused_a_gemm": "fused_a_gemm_kernel",
        "_C::rotary_embedding": "rotary_embedding_kernel",
        "_C::awq_dequantize": "dequantize_weights",
        "_C::permute_cols": "permute_cols_kernel",
        "_C_cache_ops::convert_fp8": "convert_fp8_kernel",
        "_moe_C::moe_sum": "moe_sum_kernel",
    },
    "vllm==0.35.0": {
        "_C::dsv3_fused_a_gemm": "fused_a_gemm_kernel",
        "_C::rotary_embedding": "rotary_embedding_kernel",
    },
    "sglang-kernel==0.4.10": {"sgl_kernel::rotary_embedding": "rotary_embedding_kernel"},
    "torchvision==0.29.1": {
        "torchvision::roi_align": "roi_align_forward_kernel",
        "torchvision::_roi_align_backward": "roi_align_backward_kernel",
        "torchvision::ps_roi_pool": "ps_roi_pool_forward_kernel",
    },
    "xformers==0.0.22": {"xformers::_cutlass_rand_uniform": "rand_uniform_kernel"},
    "xformers==0.0.27.post2": {"xformers::_cutlass_rand_uniform": "rand_uniform_kernel"},
    "xformers==0.0.32.post2": {"xformers::sparse24_apply": "sparse24_apply_kernel"},
}


@cache
def read(wheel):
    """Each library's trace, and the names in the schema strings that it holds."""
    traces, schemas = {}, {}
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        for name in filter(re.compile(r"\.so(\.\d+)*$").search, archive.namelist()):
            with open(archive.extract(name, folder), "r+b") as file:  # noqa: PTH123
                with mmap.mmap(file.fileno(), 0) as data:
                    library = Elf(data)
                    traces[name] = trace_library(library)
                    strings = library.contents(library.section(".rodata"))
                file.truncate(0)
            schemas[name] = {found.decode() for found in SCHEMA.findall(strings)}
    return link_libraries(traces), schemas


def without_file_hash(kernel):
    """nvcc names an anonymous namespace differently in each build."""
    match = re.search(r"(\d+)_GLOBAL__N_", kernel)
    return kernel[: match.start()] + kernel[match.end(1) + int(match[1]) :] if match else kernel


def ops_of(wheel):
    return [op for trace in read(wheel)[0].values() for op in trace.ops]


@pytest.mark.parametrize(("requirement", "cpu"), WHEELS)
def test_nearly_every_op_is_traced(public_wheel, requirement, cpu):
    ops = ops_of(public_wheel(requirement, cpu))
    compiled = [op for op in ops if not op.name.startswith(JUST_IN_TIME)]
    untraced = {op.name: op.untraced for op in compiled if op.untraced}
    with_kernels = [op for op in compiled if op.kernels or op.foreign_kernels]
    assert with_kernels
    assert len(with_kernels) >= 0.95 * (len(with_kernels) + len(untraced)), untraced


@pytest.mark.parametrize(("requirement", "cpu"), WHEELS)
def test_every_schema_string_is_an_op(public_wheel, requirement, cpu):
    traces, schemas = read(public_wheel(requirement, cpu))
    names = [name for t in traces.values() for name in (*t.declared, *(op.name for op in t.ops))]
    expected = set().union(*(schemas[path] for path, trace in traces.items() if trace.ops))
    assert expected
    assert not expected - {name.partition("::")[2] for name in names}


@pytest.mark.parametrize(("requirement", "cpu"), WHEELS)
def test_no_op_has_its_neighbours_kernels(public_wheel, requirement, cpu):
    ops = {op.name: op for op in ops_of(public_wheel(requirement, cpu))}
    for name, part in OWN_KERNELS[requirement].items():
        assert ops[name].kernels
        assert all(part in kernel for kernel in ops[name].kernels), name


@pytest.mark.parametrize("requirement", BOTH_CPUS)
def test_the_two_processors_agree(public_wheel, requirement):
    """The same sources, compiled twice and read by two disassemblers."""

    def kernels(cpu):
        traces = read(public_wheel(requirement, cpu))[0].values()
        ops = [op for trace in traces for op in trace.ops if not op.untraced]
        return {op.name: {without_file_hash(name) for name in op.kernels} for op in ops}

    x86, arm = kernels("x86_64"), kernels("aarch64")
    launched_on_both = set().union(*x86.values()) & set().union(*arm.values())
    assert launched_on_both
    differing = [
        name for name in x86.keys() & arm.keys() if (x86[name] ^ arm[name]) & launched_on_both
    ]
    assert not differing


def test_kernels_compiled_on_first_use_are_unknown_and_not_absent(public_wheel):
    ops = {op.name: op for op in ops_of(public_wheel("vllm==0.35.0"))}
    assert "at run time" in ops["deep_gemm::bf16_gemm_nt"].untraced


def test_the_oldest_way_to_register_is_traced(public_wheel):
    """torch::RegisterOperators, with the old C++ string ABI."""
    ops = {op.name: op for op in ops_of(public_wheel("torchvision==0.15.2"))}
    assert ops["image::decode_png"].untraced is None
    assert ops["torchvision::nms"].kernels
