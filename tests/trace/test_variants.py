"""The two witnesses to our own variants: the object files, and the finished library."""

import pytest

from archwheel.binary.trace.objects import trace_objects
from archwheel.errors import InputError
from archwheel.formats.manifest import LIBRARY_PATH, MANIFEST_PATH, Manifest
from tests.trace.samples import CROSS, SOURCES, Build, kernel_numbers, trace_file

SECTIONS = "-O2 -ffunction-sections -fdata-sections"
EXPECTED = {
    ("first", "outer"): ({1: 2048, 2: 0}, set()),
    ("first", "inner"): ({1: 2048}, set()),
    ("second", "lean"): ({1: 16}, set()),
    ("second", "bare"): ({}, {3}),
}


def compile_variants(compiler, build):
    options = ["-std=c++20", f"-I{SOURCES.parents[2] / 'csrc'}", "-c"]
    return compiler.device_object(SOURCES / "variants.cu", build, *options)


def summary(variants):
    return {
        (variant.op, variant.name): (
            {min(kernel_numbers([name])): size for name, size in variant.kernels.items()},
            kernel_numbers(variant.unrecorded),
        )
        for variant in variants
    }


@pytest.mark.parametrize("host", ["g++", CROSS])
def test_both_witnesses_find_each_variants_kernels_and_shared_memory(compiler, host):
    objects = compile_variants(compiler, Build(compiler=host, flags=SECTIONS))
    finished = trace_file(compiler.make("libvariants.so", host, "-shared", "-s", objects))
    assert summary(trace_objects([objects])) == EXPECTED
    assert summary(finished.variants) == EXPECTED
    assert sorted(finished.launches.values()) == [0, 2048]


def test_our_wheel_traces_to_its_manifest(built_site):
    manifest = Manifest.from_json((built_site / MANIFEST_PATH).read_bytes())
    trace = trace_file(built_site / LIBRARY_PATH)
    assert {op.name: op.kernels for op in trace.ops} == {
        f"archwheel::{name}": set().union(*(variant.kernels for variant in op.variants))
        for name, op in manifest.ops.items()
    }


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [([], "without -ffunction-sections"), (["-flto"], "-flto"), (["-shared"], "not an object")],
)
def test_objects_that_would_give_a_wrong_answer_are_refused(compiler, tmp_path, flags, complaint):
    source = tmp_path / "plain.cpp"
    source.write_text("int plain() { return 1; }")
    mode = [] if "-shared" in flags else ["-c"]
    with pytest.raises(InputError, match=complaint):
        trace_objects([compiler.make("plain.o", "g++", *flags, *mode, source)])
