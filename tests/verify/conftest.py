import json
from typing import NamedTuple

import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins
from archwheel.cli import main
from tests.binary.samples import compile_cuda, link, write_wheel
from tests.verify.helpers import AWKWARD_PATH, SOURCES, WHEEL_NAME, compile_host
from tests.verify.loading_kit import Kit

UNITS = {
    "hopper": (["sm_90a"], ["-no-compress"]),
    "specific": (["sm_120a"], []),
    "hidden": (["sm_120f", "sm_121a"], ["-DSTUB_ON=1210"]),
    "portable": (["compute_86"], []),
}


@pytest.fixture(scope="session")
def theirs(made_once, toolkit):
    """Somebody else's build: ops.so with torch ops, hopper.so and mixed.so without, and a wheel."""

    def build(folder):
        images = ["sm_86", "sm_90", "sm_120"]
        objects = [compile_cuda(toolkit, SOURCES / "mixed.cu", folder / "mixed.o", images)]
        for name, (images, flags) in UNITS.items():
            output, flags = folder / f"{name}.o", [f"-DNAME={name}", *flags]
            objects.append(compile_cuda(toolkit, SOURCES / "unit.cu", output, images, *flags))
        objects.append(compile_host(toolkit, SOURCES / "their_ops.cpp", folder / "ops.o"))
        write_wheel(folder / WHEEL_NAME, {"toy/_C.so": link(toolkit, folder / "ops.so", *objects)})
        compile_cuda(toolkit, SOURCES / "unit.cu", folder / "plain86.o", ["sm_86"], "-DNAME=plain")
        for name in "hopper", "mixed", "portable", "plain86":
            link(toolkit, folder / f"{name}.so", folder / f"{name}.o")

    return made_once("their-libraries", build)


@pytest.fixture(scope="session")
def their_wheel(theirs):
    return theirs / WHEEL_NAME


@pytest.fixture(scope="session")
def awkward_wheel(theirs, tmp_path_factory):
    """Its library and its kernel have markup and terminal escapes in their names."""
    library = (theirs / "hopper.so").read_bytes()
    (entry,) = find_fatbins(Elf(library))[0].entries
    assert entry.compression is None
    renamed = library.replace(b"hopper_kernel", b"<i>|\x1b[2J`&*_x")
    return write_wheel(tmp_path_factory.mktemp("awkward") / WHEEL_NAME, {AWKWARD_PATH: renamed})


@pytest.fixture
def kit(theirs, toolkit, tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Kit(
        tmp_path, [theirs / "hopper.o", toolkit.cudart, f"-Wl,-rpath,{toolkit.cudart.parent}"]
    )


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """cli(*arguments) runs `archwheel verify`."""
    monkeypatch.setenv("COLUMNS", "120")

    def call(*arguments):
        try:
            code = main(["verify", *map(str, arguments)])
        except SystemExit as ending:
            code = ending.code
        return Outcome(code, *capsys.readouterr())

    return call
