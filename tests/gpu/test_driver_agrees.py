"""The driver loads each fatbin of the installed torch, and must find what the verifier says."""

import ctypes
import mmap
from collections import Counter
from pathlib import Path

import pytest
import torch

from archwheel.arch.image import choose_image
from archwheel.arch.sm import Sm
from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins, keep_images
from archwheel.verify import Status
from archwheel.verify.kernels import Question, judge_fatbin

LIBRARIES = sorted(Path(torch.__file__).with_name("lib").glob("*.so"))
NO_BINARY_FOR_GPU = 209


def load(driver, image):
    """The driver's answer: the kernels that it finds, or its error."""
    module, count = ctypes.c_void_p(), ctypes.c_uint()
    if error := driver.cuModuleLoadData(ctypes.byref(module), image):
        return error
    assert driver.cuModuleGetFunctionCount(ctypes.byref(count), module) == 0
    functions, name, names = (ctypes.c_void_p * count.value)(), ctypes.c_char_p(), set()
    assert not functions or driver.cuModuleEnumerateFunctions(functions, count, module) == 0
    for function in functions:
        assert driver.cuFuncGetName(ctypes.byref(name), ctypes.c_void_p(function)) == 0
        names.add(name.value.decode())
    assert driver.cuModuleUnload(module) == 0
    return names


def predict(data, fatbin, sm):
    findings = judge_fatbin(data, fatbin, Question((sm,)))
    if findings.served != (True,):
        return NO_BINARY_FOR_GPU
    return {name for name, (each,) in findings.kernels.items() if each.status != Status.MISSING}


def cases(sm):
    """Each fatbin, and for its refusal, each without the images that can run."""
    for path in LIBRARIES:
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for fatbin in find_fatbins(Elf(data)):
            if fatbin.relocatable:
                continue
            where = f"{path.name} at {fatbin.offset:#x}"
            yield (
                where,
                data[fatbin.offset : fatbin.offset + fatbin.size],
                predict(data, fatbin, sm),
            )
            others = [each.image for each in fatbin.entries if not choose_image([each.image], sm)]
            if 0 < len(others) < len(fatbin.entries):
                yield f"{where}, cut", keep_images(data, fatbin, others), NO_BINARY_FOR_GPU


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_driver_finds_the_same_kernels_in_each_fatbin_of_torch():
    torch.zeros(1, device="cuda")  # makes a context current
    driver, sm = ctypes.CDLL("libcuda.so.1"), Sm(*torch.cuda.get_device_capability())
    seen, different = Counter(), {}
    for where, image, expected in cases(sm):
        found = load(driver, image)
        if found != expected:
            both_load = isinstance(found, set) and isinstance(expected, set)
            different[where] = sorted(found ^ expected)[:3] if both_load else str(found)[:200]
        kind = "refused" if isinstance(found, int) else "loaded"
        seen[f"{kind}{' when cut' * where.endswith('cut')}"] += 1
        seen["kernels"] += 0 if isinstance(found, int) else len(found)
    print(f"torch {torch.__version__} on {sm}: {dict(seen)}")
    assert not different
    assert seen["loaded"] > 100 and seen["refused when cut"] > 100
