"""Small extension modules and packages for the tests of loading."""

import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

from archwheel.arch.sm import Sm
from archwheel.binary.elf import CPU_NAMES
from tests.binary.samples import patched, run
from tests.verify.helpers import verify
from tests.verify.packages import CPU, package_files

TORCH = Path(find_spec("torch").origin).parent
OTHER_EM, OTHER_CPU = next(each for each in CPU_NAMES.items() if each[1] != CPU)
# An extension module that calls NEEDED. Python.h would take most of a test's time to compile.
EXTENSION = """
extern "C" void* PyModuleDef_Init(void*);
extern "C" void needed() __asm__(NEEDED);
extern "C" void use() { needed(); }
static struct { long count; void* head[4]; const char* name; void* rest[7]; } module = {1, {}, "m"};
extern "C" void* INIT() { return PyModuleDef_Init(&module); }
"""
IN_TORCH = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
WITH_OLD_STRING = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
WITH_NEW_STRING = (
    IN_TORCH.removesuffix("S2_") + "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)
LINK_TORCH = [f"-L{TORCH}/lib", "-lc10"]


class Kit:
    """Builds small libraries, and a virtual environment to install them in."""

    def __init__(self, folder, kernels):
        self.folder, self._kernels = folder, kernels
        self.prefix = folder / "venv"
        venv.create(self.prefix, symlinks=True)
        (self.site,) = self.prefix.glob("lib/*/site-packages")

    def library(self, soname, symbol="helper", version=None):
        (folder := self.folder / f"{symbol}-{version}").mkdir(exist_ok=True)
        (folder / "a.c").write_text(f"void {symbol}(void) {{}}")
        (folder / "map").write_text(f"{version or ''} {{ global: *; }};")
        flags = [f"-Wl,-soname,{soname},--version-script,{folder}/map", "-o", folder / soname]
        run("gcc", "-shared", "-fPIC", folder / "a.c", *flags)
        return folder / soname

    def extension(self, needed="puts", *flags, name="core"):
        (self.folder / "module.cpp").write_text(EXTENSION)
        defines = [f'-DNEEDED="{needed}"', f"-DINIT=PyInit_{name}"]
        linked = ["-Wl,--no-as-needed", *flags, *self._kernels, "-o", self.folder / "a.so"]
        run("g++", "-shared", "-fPIC", *defines, self.folder / "module.cpp", *linked)
        return (self.folder / "a.so").read_bytes()

    def install(self, name, files, **metadata):
        for path, content in package_files(name, files, **metadata).items():
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            (self.site / path).write_bytes(content)

    def share_torch(self):
        (self.site / "shared.pth").write_text(str(TORCH.parent))

    def python(self, code):
        command = [self.prefix / "bin/python", "-I", "-c", code]
        return subprocess.run(command, capture_output=True, text=True)


def outcome(path, name="toy"):
    report = verify(path, "9.0", ops=False)
    (row,) = (each for each in report.distributions if each.name == name)
    return row.verdicts[Sm(9, 0)], {each.code: each.message for each in row.causes}


def package(core, code="from . import core", **more):
    return {"toy/__init__.py": code, "toy/core.abi3.so": core} | {
        f"toy/{name}.abi3.so": content for name, content in more.items()
    }


def for_machine(library, machine):
    return patched(library, 18, machine.to_bytes(2, "little"))
