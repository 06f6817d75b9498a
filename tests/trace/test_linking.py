"""Ops that call into libraries with no ops or kernels of their own."""

import subprocess

import pytest

from archwheel.binary.trace import link_libraries
from tests.trace.samples import trace_file

OP = """
    extern "C" int aoti_torch_library_impl(void*, const char*, void (*)());
    extern "C" void helper();
    __attribute__((constructor)) static void start() {
      aoti_torch_library_impl(nullptr, "linked::op", [] { helper(); });
    }
"""
# More code than the tracer reads in a library that has neither ops nor kernels.
BULK = 'asm(".text; .fill 4 << 20");'
SIBLING_KERNELS = {"libsibling.so": {"_Z14sibling_kernelPi"}}


@pytest.fixture
def link(tmp_path):
    def build(name, source, *options):
        command = ["g++", "-O2", "-shared", "-fPIC", "-s", f"-Wl,-soname,{name}", "-xc++", "-"]
        command += ["-xnone", *options, "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    return build


def helper_calling(function):
    return f'void {function}(double); extern "C" void helper() {{ {function}(1); }}'


def traced_op(*libraries):
    traces = link_libraries({path.name: trace_file(path) for path in libraries})
    (op,) = traces["libop.so"].ops
    return op


def test_a_small_library_passes_the_call_on(compiler, link):
    helper = link("libhelper.so", helper_calling("in_sibling"))
    op = traced_op(link("libop.so", OP), helper, compiler.sibling())
    assert (op.untraced, op.foreign_kernels) == (None, SIBLING_KERNELS)


def test_a_large_library_with_no_way_to_a_kernel_leaves_the_op_on_the_host(compiler, link):
    helper = link("libhelper.so", BULK + helper_calling("sibling_host_only"))
    op = traced_op(link("libop.so", OP), helper, compiler.sibling())
    assert (op.untraced, op.kernels, op.foreign_kernels) == (None, set(), {})


@pytest.mark.parametrize("callee", ["in_sibling", "defined_nowhere"])
def test_a_large_library_that_may_lead_to_a_kernel_is_named(compiler, link, callee):
    helper = link("libhelper.so", BULK + helper_calling(callee))
    op = traced_op(link("libop.so", OP), helper, compiler.sibling())
    assert "libhelper.so, which may launch kernels and is too large to follow" in op.untraced


@pytest.mark.parametrize(
    ("soname", "is_known"),
    [("libnuma.so.1", True), ("libavcodec.so.61", True), ("libzoom.so.1", False)],
)
def test_a_library_that_is_absent_matters_unless_it_is_the_systems(link, soname, is_known):
    absent = link(soname, 'extern "C" void helper() {}', "-Wl,--default-symver")
    op = traced_op(link("libop.so", OP, absent))
    assert op.untraced == (None if is_known else "it calls helper in a library that was not read")


@pytest.mark.parametrize(
    ("function", "is_known"), [("shm_open", True), ("inflateEnd", True), ("inflated_op", False)]
)
def test_system_functions_are_known_with_no_version(link, function, is_known):
    library = link("libop.so", OP.replace("helper", function), "-nostdlib")
    assert (traced_op(library).untraced is None) == is_known
