"""Small libraries in every layout, wheels of them, and what they hand to CUDA when loaded."""

import hashlib
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from archwheel.arch.parse import parse_arch_list
from archwheel.binary.fatbin import fatbins_of_file
from archwheel.slicing import slice_wheel

SOURCES = Path(__file__).with_name("sources")
PATCHELF = Path(sys.executable).with_name("patchelf")
ARM = "aarch64-linux-gnu-"
EVERY_GPU = "-gencode=arch=compute_80,code=[sm_80,sm_86,sm_90,compute_80]"
HOPPER = "-gencode=arch=compute_90,code=[sm_90,sm_100]"
LIBRARY = "acme/libacme.so"


@dataclass(frozen=True)
class Layout:
    link_flags: str = ""
    tools: str = ""  # the prefix of g++ and strip
    rdc: bool = False

    def __str__(self):
        return f"{self.tools}{self.link_flags or 'ld'}{'-rdc' * self.rdc}".replace(" ", "")


class Maker:
    """Each file is made once, however many tests use it."""

    def __init__(self, toolkit, made_once, require_tool):
        self.toolkit, self.made_once, self.require_tool = toolkit, made_once, require_tool

    def make(self, name, *command):
        key = hashlib.sha256(repr(command).encode()).hexdigest()[:12]
        folder = self.made_once(f"slicing-{key}", lambda folder: run(*command, "-o", folder / name))
        return folder / name

    def cuda(self, *arguments, tools=""):
        host = ["-ccbin", self.require_tool(f"{tools}g++"), "-Xcompiler=-fPIC", "-no-compress"]
        return self.make("device.o", self.toolkit.nvcc, *host, *arguments)

    def objects(self, layout):
        tools = layout.tools
        if not layout.rdc:
            main = self.cuda("-c", EVERY_GPU, SOURCES / "main.cu", tools=tools)
            return [main, self.cuda("-c", HOPPER, SOURCES / "hopper.cu", tools=tools)]
        units = [
            self.cuda("-dc", "-DSEPARATE", EVERY_GPU, SOURCES / name, tools=tools)
            for name in ("main.cu", "twice.cu")
        ]
        return [*units, self.cuda("-dlink", "-cudadevrt=none", EVERY_GPU, *units, tools=tools)]

    def library(self, layout=Layout(), *more):
        flags = layout.link_flags.split()
        if "-fuse-ld=lld" in flags:
            # A cross compiler does not look for it on PATH.
            flags.append(f"-B{self.require_tool('ld.lld').resolve().parent}")
        if "-fuse-ld=gold" in flags:
            self.require_tool(f"{layout.tools}ld.gold")
        runtime = [] if layout.tools else [self.toolkit.cudart]
        search = [f"-Wl,-rpath,{each.parent}" for each in runtime]
        inputs = [*self.objects(layout), *more, *runtime, *search]
        return self.make("libacme.so", f"{layout.tools}g++", "-shared", *flags, *inputs)

    def loaded(self, library, tools=""):
        """Each fatbin that the library registers, as its images' payloads by name."""
        program = self.make("load", f"{tools}g++", "-rdynamic", SOURCES / "load.cpp", "-ldl")
        emulator = [self.require_tool("qemu-aarch64"), "-L", f"/usr/{ARM[:-1]}"] if tools else []
        data = run(*emulator, program, library)
        return [
            {str(entry.image) + "?" * entry.opaque: entry.payload(data) for entry in fatbin.entries}
            for fatbin in fatbins_of_file(data)
        ]


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True)
    assert (result.returncode, result.stderr) == (0, b""), result.stderr.decode()
    return result.stdout


def make_wheel(folder, files, name="acme-1.0-py3-none-linux_x86_64.whl", metadata=""):
    """`files` maps each name to bytes, text or a path. None leaves out a file of .dist-info."""
    project, version, *_ = name.split("-")
    info = f"{project}-{version}.dist-info"
    header = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    files = {
        f"{info}/METADATA": header + metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    } | files
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, content in files.items():
            if content is not None:
                wheel.writestr(
                    member, content.read_bytes() if isinstance(content, Path) else content
                )
    return folder / name


def sliced(wheel, arch="8.6", **options):
    (result,) = slice_wheel(wheel, parse_arch_list(arch), wheel.parent / "out", **options)
    return result


def extract(wheel, member=LIBRARY):
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(member, wheel.with_suffix("")))


def sliced_library(library, folder, arch="8.6", **options):
    """The library's slice, and the notes on it."""
    result = sliced(make_wheel(folder, {LIBRARY: library}), arch, **options)
    return extract(result.path), "\n".join(result.notes)
