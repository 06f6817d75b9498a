"""Compiles the small libraries that the readers and the verifier are tested on."""

import subprocess
import zipfile
from pathlib import Path

BODIES = Path(__file__).with_name("sources") / "bodies.cu"
IMAGES = ["sm_75", "sm_86", "sm_90a", "sm_100f", "sm_120", "compute_86"]
FEW_IMAGES = ["sm_86", "compute_86"]


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def gencode(images):
    return [f"-gencode=arch=compute_{image.partition('_')[2]},code={image}" for image in images]


def compile_cuda(toolkit, source, output, images, *flags):
    run(toolkit.nvcc, "-c", "-Xcompiler=-fPIC", *gencode(images), *flags, source, "-o", output)
    return output


def link(toolkit, output, *objects):
    run("g++", "-shared", "-s", *objects, toolkit.cudart, "-o", output)
    return output


def compile_bodies(toolkit, folder):
    """bodies.so has every image, in zstd. The .fatbin files have two, stored each other way."""
    compiled = compile_cuda(
        toolkit,
        BODIES,
        folder / "bodies.o",
        IMAGES,
        "-Xfatbin=-compress-all",
        "-compress-mode=size",
    )
    link(toolkit, folder / "bodies.so", compiled)
    ways = {"raw": ["-no-compress"], "lz4": ["-Xfatbin=-compress-all", "-compress-mode=speed"]}
    for name, flags in ways.items():
        output = folder / f"{name}.fatbin"
        run(toolkit.nvcc, "-fatbin", *gencode(FEW_IMAGES), *flags, BODIES, "-o", output)


def write_wheel(path, files, compression=zipfile.ZIP_DEFLATED):
    """`files` maps each name to bytes, text or a path."""
    name, version = path.name.split("-")[:2]
    with zipfile.ZipFile(path, "w", compression) as wheel:
        for member, content in files.items():
            wheel.writestr(member, content.read_bytes() if isinstance(content, Path) else content)
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return path


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]
