"""Runs the MoE's 12.x source on another GPU, with sm120_model/ in place of its instruction.

`python -m tests.gpu.model FILE` compiles it for 9.0 ahead of time, for ARCHWHEEL_TEST_MODEL=FILE.
"""

import ctypes
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from archwheel import ops
from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.build.source_hash import source_hash
from archwheel.build.toolkit import pinned_toolkit
from archwheel.formats.evidence import Run
from archwheel.formats.manifest import BuiltOp, BuiltVariant
from archwheel.ops import loader, moe, proof
from archwheel.ops.dispatcher import device_sm
from archwheel.project.reader import read_project
from archwheel.project.stacks import find_stack
from tests.gpu.library import CSRC, compile_library
from tests.ops.calls import forget_choices

OP, VARIANT, VARIABLE = "mxfp4_moe", "sm120f", "ARCHWHEEL_TEST_MODEL"
MODELLED = f"cuda:{VARIANT}"

_FOLDER = Path(__file__).with_name("sm120_model")
_HOST = Sm(9, 0)


@cache
def is_modelled():
    """Only beside a native wheel, so that several runs of the suite do not all repeat it."""
    if not torch.cuda.is_available():
        return False
    choice = ops.support(OP)
    return choice.sm == _HOST and choice.image is not None and not choice.image.ptx


def _sources_hash():
    project = read_project(CSRC.parent)
    return source_hash(project, project.ops[OP], find_stack())


def compile_model(target):
    variants = read_project(CSRC.parent).ops[OP].variants
    names = [name for each in variants if each.serves(Sm(12, 0)) for name in each.sources]
    sources = [*(CSRC / name for name in names), CSRC / OP / "op.cpp", _FOLDER / "register.cpp"]
    nvcc = shutil.which("nvcc") or pinned_toolkit(find_stack()).nvcc
    flags = [f"-I{_FOLDER}", f'-DSOURCE_HASH="{_sources_hash()}"']
    compile_library(nvcc, _HOST, sources, target, flags)


@cache
def load_model(path):
    """Its `plant_fault(number)` counts from 1, and 0 mends it."""
    torch.ops.load_library(path)
    library = ctypes.CDLL(path)
    library.source_hash.restype, library.plant_fault.restype = ctypes.c_char_p, ctypes.c_bool
    if library.source_hash().decode() != _sources_hash():
        raise ValueError(f"{path} is of other sources; run `python -m {__name__} {path}`")
    return library


def pose_as_12x(monkeypatch):
    """Has dispatch find the loaded model's variants in the wheel."""
    forget_choices(monkeypatch)
    setup = loader.setup()
    names = (VARIANT, proof.WITNESSES[VARIANT])
    op = BuiltOp(tuple(BuiltVariant(name, _HOST, None, (Image(_HOST),), {}) for name in names))
    posing = replace(setup, manifest=replace(setup.manifest, ops={OP: op}))
    monkeypatch.setattr(loader, "setup", lambda: posing)
    for module in (moe, proof):
        monkeypatch.setattr(module, "compiled_op", lambda _: torch.ops.archwheel_model.mxfp4_moe)


def modelled_run():
    device, gpu = device_sm(torch.device("cuda")), torch.cuda.get_device_name()
    image = Image.from_name("sm_120f")
    return Run(OP, VARIANT, image, device, gpu, find_stack().name, _sources_hash())


if __name__ == "__main__":
    compile_model(Path(sys.argv[1]).resolve())
