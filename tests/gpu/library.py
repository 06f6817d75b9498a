"""Compiles a torch library from csrc/ and a test's own sources, without the build."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

CSRC = Path(__file__).parents[2] / "csrc"


def compile_library(nvcc, sm, sources, target, first_flags=()):
    torch_folder = Path(torch.__file__).parent
    flags = [*first_flags, "-std=c++20", f"-arch=sm_{sm.number}", "-Xcompiler=-fPIC", "-DUSE_CUDA"]
    flags += ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
    flags += [f"-I{CSRC}", f"-I{CSRC}/include", f"-I{torch_folder}/include"]
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def compile_object(source):
            file = Path(folder, f"{source.name}.o")
            subprocess.run([nvcc, *flags, "-c", source, "-o", file], check=True)
            return file

        objects = list(pool.map(compile_object, [*sources, *CSRC.glob("common/*.cpp")]))
        libraries = [f"-L{torch_folder}/lib", "-ltorch_cpu", "-ltorch_cuda"]
        subprocess.run([nvcc, *flags, "-shared", *objects, *libraries, "-o", target], check=True)
