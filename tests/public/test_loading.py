"""The load check against the real loader, in real environments that are healthy or broken."""

import json
import subprocess
import sys

import pytest

from archwheel.binary.elf import Elf
from archwheel.verify.inputs import opened_inputs
from archwheel.verify.loading import check_loading, read_linkage
from archwheel.verify.scan import _mapped

TORCH = ["torch==2.11.0", "numpy", "pillow"]
# What is installed, what is then forced in, the package to import, and whether that works.
CASES = {
    "healthy": (
        [
            *TORCH,
            "torchvision==0.26.0",
            "torchaudio==2.11.0",
            "xformers==0.0.36",
            "bitsandbytes==0.50.2",
        ],
        None,
        "torchvision",
        True,
    ),
    "another torch": (TORCH, "torchvision==0.27.0", "torchvision", False),
    "another CUDA": (TORCH, "torchvision==0.23.0", "torchvision", False),
    "older cuBLAS": (
        [*TORCH, "transformer-engine[core-cu13]==2.21.0"],
        None,
        "transformer_engine",
        False,
    ),
    "optional provider": (["onnxruntime-gpu==1.32.0"], None, "onnxruntime", True),
    "optional modules": (["cupy-cuda13x==14.2.0"], None, "cupy", True),
}
# Imports the package, and then opens each library in a process of its own.
PROBE = """
import contextlib, ctypes, importlib, json, os, sys
with contextlib.suppress(ImportError):
    import torch
try:
    imports = bool(importlib.import_module(sys.argv[1]))
except Exception:
    imports = False
errors = {}
for path in sys.argv[2:]:
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            ctypes.CDLL(path)
        except OSError as error:
            os.write(writer, str(error).encode())
        os._exit(0)
    os.close(writer)
    errors[path] = os.fdopen(reader).read()
    os.wait()
print(json.dumps([imports, errors]))
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """One for all cases, so that torch is compiled to bytecode once."""
    uv("venv", "--python", sys.executable, folder := tmp_path_factory.mktemp("environment"))
    return folder


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_real_loader(prefix, case):
    requirements, forced, package, works = CASES[case]
    install = ["pip", "install", "--python", prefix, "--only-binary=:all:"]
    uv(*install, "--exact", *requirements)
    if forced:
        uv(*install, "--no-deps", forced)
    with opened_inputs([prefix]) as (found,):
        linkages = {each.path: read_linkage(Elf(_mapped(each.source))) for each in found.libraries}
        report = check_loading(found, linkages)
    judged = {
        path for path, each in linkages.items() if f"/{package}/" in path and not each.is_program
    }
    paths = sorted((judged - report.unused) | report.unloadable)
    command = [
        prefix / "bin/python",
        "-I",
        "-c",
        PROBE,
        package,
        *(prefix / path for path in paths),
    ]
    imports, errors = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    # This machine has no driver, which every machine with a GPU has.
    failed = {path for path in paths if errors[str(prefix / path)]}
    excused = {path for path in failed if "libcuda.so" in errors[str(prefix / path)]}
    assert report.unloadable - excused == failed - excused
    assert imports == works == (not any(fault.fatal for fault in report.faults))
