"""Compiles sources/ into stripped libraries, and says what tracing them must find."""

import hashlib
import re
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from archwheel.binary.elf import Elf
from archwheel.binary.trace import link_libraries, trace_library

SOURCES = Path(__file__).parent / "sources"
CROSS = "aarch64-linux-gnu-g++"
UNTRACED = "untraced"

# The numbers of the kernels that each op reaches in its own library.
EXPECTED = {
    "sample::first": {10},
    "sample::second.overload": {20},
    "sample::either": {10, 20},
    "sample::inferred": {10},
    "sample::redispatch": {10},
    "sample::by_switch": {30, 31, 32, 33, 34, 35},
    "sample::by_virtual_call": {40},
    "sample::by_other_virtual_call": {50},
    "sample::by_table": {60, 61, 62},
    "sample::by_next_table": {70, 71, 72},
    "sample::by_kernel_table": {80, 81},
    "sample::by_local_function": {90},
    "sample::by_global_function": {100},
    "sample::by_next_global_function": {110},
    "sample::by_map": {120, 121, 122},
    "sample::by_hash_map": {130, 131, 132},
    "sample::by_lazy_map": {140, 141},
    "sample::set_launcher": {150, 151},
    "sample::make_plan": {160},
    "sample::calls_sibling": {170},
    "sample::in_sibling": set(),
    "sample::sibling_host_only": set(),
    "sample::host_only": set(),
    "sample::by_driver": UNTRACED,
    "sample::call_launcher": UNTRACED,
    "sample::run_plan": UNTRACED,
    "another_namespace_of_some_length::first": {20},
}
DECLARED = {"sample::schema_only", "sample::meta_only"}

LIST_OPS = """
import json, sys, torch
before = set(torch._C._dispatch_get_all_op_names())
torch.ops.load_library(sys.argv[1])
print(json.dumps(sorted(set(torch._C._dispatch_get_all_op_names()) - before)))
"""


@dataclass(frozen=True)
class Build:
    binding: str = "stable"
    compiler: str = "g++"
    flags: str = "-O2"
    link_flags: str = ""
    rdc: bool = False
    static_runtime: bool = False

    def __str__(self):
        options = [name for name in ("rdc", "static_runtime") if getattr(self, name)]
        words = [self.binding, self.compiler, *self.flags.split(), *self.link_flags.split()]
        return "_".join(words + options)


class Compiler:
    """Each object file is compiled once, however many builds use it."""

    def __init__(self, toolkit, made_once, require_tool):
        self.toolkit, self.made_once, self.require_tool = toolkit, made_once, require_tool
        self.torch = Path(find_spec("torch").origin).parent

    def make(self, name, *command):
        command = [str(word) for word in command]
        key = hashlib.sha256(" ".join(command).encode()).hexdigest()[:12]

        def fill(folder):
            subprocess.run([*command, "-o", folder / name], check=True)

        return self.made_once(f"trace-{key}", fill) / name

    def device_object(self, source, build, *extra):
        host = ["-ccbin", self.require_tool(build.compiler), "-gencode=arch=compute_80,code=sm_80"]
        flags = [f"-Xcompiler={flag}" for flag in ("-fPIC", *build.flags.split())]
        return self.make("device.o", self.toolkit.nvcc, *host, *flags, *extra, source)

    def library(self, build):
        compiler = self.require_tool(build.compiler)
        mode = "-dc" if build.rdc else "-c"
        objects = [self.device_object(SOURCES / "launchers.cu", build, mode)]
        if build.rdc:
            objects.append(self.device_object(objects[0], build, "-dlink"))
        options = ["-std=c++20", "-fPIC", "-isystem", self.torch / "include", *build.flags.split()]
        source = SOURCES / f"{build.binding}.cpp"
        objects.append(self.make("binding.o", compiler, *options, "-c", source))
        libraries = []
        if build.compiler != CROSS:
            runtime = self.toolkit.cudart
            runtime = runtime.with_name("libcudart_static.a") if build.static_runtime else runtime
            sibling = self.sibling()
            libraries = [f"-L{self.torch}/lib", "-ltorch_cpu", "-lc10", runtime, sibling]
        link = ["-shared", "-s", *build.link_flags.split()]
        return self.make("libsample.so", compiler, *link, *objects, *libraries)

    def sibling(self):
        device = self.device_object(SOURCES / "sibling.cu", Build(), "-c")
        return self.make("libsibling.so", "g++", "-shared", "-s", device, self.toolkit.cudart)

    def trace(self, build):
        """The sample library's trace, linked with its sibling's."""
        paths = {"sample": self.library(build), "sibling": self.sibling()}
        return link_libraries({name: trace_file(path) for name, path in paths.items()})["sample"]


def trace_file(path):
    return trace_library(Elf(path.read_bytes()))


def kernel_numbers(names):
    return {int(re.search(r"8numberedILi(\d+)E", name)[1]) for name in names}


def check_sample(trace):
    found = {op.name: UNTRACED if op.untraced else kernel_numbers(op.kernels) for op in trace.ops}
    names = found.keys() | EXPECTED.keys()
    wrong = {name: found.get(name) for name in names if found.get(name) != EXPECTED.get(name)}
    assert not wrong, wrong
    assert trace.declared == DECLARED, trace.declared
    foreign = {op.name: op.foreign_kernels for op in trace.ops if op.foreign_kernels}
    sibling = {"sibling": {"_Z14sibling_kernelPi"}}
    assert foreign == {"sample::in_sibling": sibling, "sample::calls_sibling": sibling}, foreign
