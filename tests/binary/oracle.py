"""NVIDIA's cuobjdump, as the second opinion on what a library holds."""

import os
import re
import subprocess
from collections import Counter
from importlib.metadata import distribution
from pathlib import Path

from archwheel.binary.elf import Elf
from archwheel.binary.fatbin import find_fatbins


def _program(name):
    files = distribution(f"nvidia-cuda-{name}").files
    return next(file.locate() for file in files if file.name == name)


def cuobjdump(*arguments):
    command = [_program("cuobjdump"), *arguments]
    settings = os.environ | {"NVDISASM_PATH": str(_program("nvdisasm").parent)}
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=True).stdout


def kernels_by_cuobjdump(library):
    """Counts (image, kernel). Only kernels have a parameter bank, CONSTANT[0]."""
    found = Counter()
    for block in cuobjdump("-all", "-res-usage", library).split("Fatbin elf code:")[1:]:
        image = re.search(r"arch = (\w+)", block)[1]
        found.update(
            (image, name) for name in re.findall(r"Function (\S+):\n.*CONSTANT\[0\]", block)
        )
    return found


def kernels_by_reader(library):
    data = Path(library).read_bytes()
    return Counter(
        (str(entry.image), name)
        for fatbin in find_fatbins(Elf(data))
        for entry in fatbin.entries
        if not entry.image.ptx
        for name in entry.open(data).kernels
    )
