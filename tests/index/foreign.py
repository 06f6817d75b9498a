"""Other projects' wheels, with libraries that nvcc really compiled."""

import subprocess

from archwheel.arch.parse import parse_arch_list
from archwheel.slicing import slice_wheel
from tests.index.wheels import PLATFORM, project_wheel

SOURCE = """
__global__ void KERNEL(float* x) { x[threadIdx.x] *= 2; }
extern "C" void launch(float* x) { KERNEL<<<1, 32>>>(x); }
"""
CLASSIC_CALL = "namespace c10 { void call(); } void op() { c10::call(); }"
# `main` serves 8.6, 9.0 and 12.0 alone. `hopper` is an optional part.
LIBRARIES = {"main": ["86", "90", "120a"], "hopper": ["90a"]}


def compile_libraries(toolkit, folder):
    (folder / "kernel.cu").write_text(SOURCE)
    for name, archs in LIBRARIES.items():
        codes = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        options = ["-c", "-Xcompiler=-fPIC", f"-DKERNEL={name}_kernel", *codes, "-o", f"{name}.o"]
        subprocess.run([toolkit.nvcc, *options, "kernel.cu"], cwd=folder, check=True)
        cudart = toolkit.cudart.with_name("libcudart_static.a")
        link = ["g++", "-shared", "-s", f"{name}.o", cudart, "-o", f"{name}.so"]
        subprocess.run(link, cwd=folder, check=True)
    (folder / "classic.cpp").write_text(CLASSIC_CALL)
    subprocess.run(
        ["g++", "-shared", "-xc", "/dev/null", "-o", "libc10.so"], cwd=folder, check=True
    )
    inputs = ["main.o", "classic.cpp", cudart, "-Wl,--no-as-needed", "-L.", "-lc10"]
    subprocess.run(["g++", "-shared", "-fPIC", *inputs, "-o", "classic.so"], cwd=folder, check=True)


class Foreign:
    def __init__(self, libraries, folder):
        self.libraries, self.folder = libraries, folder

    def wheel(self, name="acme", version="1.0", parts=("main",), files=None, **fields):
        """As a project's own build leaves it: with no manifest."""
        content = {
            f"{name}/{part}.so": (self.libraries / f"{part}.so").read_bytes() for part in parts
        }
        content |= {f"{name}/__init__.py": b""} | (files or {})
        fields.setdefault("platform", f"linux_{PLATFORM.split('_', 3)[3]}")
        return project_wheel(self.folder / "originals", name, version, content, **fields)

    def slices(self, arch, name="acme", version="1.0", *, keep_version=False, **fields):
        wheel = self.wheel(name, version, **fields)
        out = self.folder / f"slices-{arch}"
        made = slice_wheel(wheel, parse_arch_list([arch]), out, keep_version=keep_version)
        return [each.path for each in made]
