import json
import os
import pickle
import subprocess
import sys
from itertools import product

import pytest

from tests.trace.samples import CROSS, DECLARED, EXPECTED, LIST_OPS, Build, check_sample, trace_file

HIDDEN = "-fvisibility=hidden"
# Each kind of library at least once. The classic headers take long to compile, so they come once.
BUILDS = [
    Build(),
    Build(link_flags="-Wl,-z,now,-z,pack-relative-relocs", static_runtime=True),
    Build(compiler=CROSS, flags=f"-O2 {HIDDEN}"),
    Build(compiler="clang++", flags="-O0", rdc=True, static_runtime=True),
    Build("classic"),
]
EVERY_BUILD = [
    *(
        Build(binding, compiler, flags)
        for binding, compiler, flags in product(
            ("stable", "classic"),
            ("g++", "clang++", CROSS),
            ("-O0", "-O1", f"-O2 {HIDDEN}", "-O3", "-Os"),
        )
    ),
    Build(compiler=CROSS, rdc=True),
    Build(rdc=True, static_runtime=True),
    Build(flags="-O0", static_runtime=True),
    Build(flags="-O3 -mavx2 -fno-plt -fcf-protection -fstack-protector-all"),
    Build(
        compiler="clang++", flags="-O3 -ffunction-sections", link_flags="-fuse-ld=lld -Wl,--icf=all"
    ),
    Build(compiler=CROSS, flags="-O2 -mbranch-protection=standard -fstack-protector-all"),
]


@pytest.mark.parametrize("build", BUILDS, ids=str)
def test_each_op_gets_its_own_kernels_and_no_others(compiler, build):
    check_sample(compiler.trace(build))


@pytest.mark.compilers
@pytest.mark.parametrize("build", EVERY_BUILD, ids=str)
def test_every_compiler_and_optimisation_level(compiler, build):
    check_sample(compiler.trace(build))


@pytest.mark.parametrize("binding", ["stable", "classic"])
def test_names_are_those_of_a_real_load(compiler, binding):
    library = compiler.library(Build(binding))
    environment = os.environ | {"LD_LIBRARY_PATH": str(compiler.toolkit.cudart.parent)}
    loaded = subprocess.check_output([sys.executable, "-c", LIST_OPS, library], env=environment)
    trace = trace_file(library)
    assert set(json.loads(loaded)) == {op.name for op in trace.ops} | trace.declared
    assert set(json.loads(loaded)) == EXPECTED.keys() | DECLARED


def test_an_op_whose_library_is_absent_is_not_said_to_launch_nothing(compiler):
    ops = {op.name: op for op in trace_file(compiler.library(Build())).ops}
    assert "_Z10in_siblingd in a library that was not read" in ops["sample::in_sibling"].untraced
    assert ops["sample::sibling_host_only"].untraced
    assert ops["sample::host_only"].untraced is None


def test_what_is_chosen_at_run_time_is_untraced(compiler):
    trace = compiler.trace(Build(flags="-O2 -DNAME_AT_RUN_TIME"))
    new = {op.name: op.untraced for op in trace.ops if op.name not in EXPECTED}
    assert "function that implements it is only known" in new.pop("sample::schema_only")
    assert list(new.values()) == ["its name is only known at run time"]


def test_a_library_with_no_ops_lists_its_kernels(compiler):
    trace = trace_file(compiler.sibling())
    assert trace.ops == ()
    assert trace.kernels == {"_Z14sibling_kernelPi", "_Z16unrelated_kernelPi"}


def test_a_trace_survives_the_way_back_from_a_worker(compiler):
    trace = trace_file(compiler.library(Build()))
    assert pickle.loads(pickle.dumps(trace)) == trace


def test_a_function_found_by_name_may_launch_unless_it_is_the_platforms(compiler, tmp_path):
    source = tmp_path / "lookup.cpp"
    source.write_text("""
        #include <dlfcn.h>
        extern "C" int aoti_torch_library_impl(void*, const char*, void (*)());
        #define OP(name) aoti_torch_library_impl(nullptr, "lookup::" #name, [] { \\
          reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, #name))(); });
        __attribute__((constructor)) static void start() {
          OP(plugin_entry) OP(cuMemcpyBatchAsync) OP(cuLaunchKernelEx) OP(torch_newer_shim)
        }
    """)
    library = compiler.make("liblookup.so", "g++", "-O2", "-shared", "-fPIC", "-s", source)
    assert {op.name: op.untraced for op in trace_file(library).ops} == {
        "lookup::plugin_entry": "it calls a function that it looks up at run time",
        "lookup::cuMemcpyBatchAsync": None,
        "lookup::torch_newer_shim": None,
        "lookup::cuLaunchKernelEx": "it launches kernels that are compiled or loaded at run time",
    }
