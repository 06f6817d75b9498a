"""A source tree with the real build and two tiny ops."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from archwheel.formats.manifest import MANIFEST_PATH, Manifest

ROOT = Path(__file__).resolve().parents[2]
TOY = Path(__file__).with_name("toy")
# One SM of each family, and the others on which the MoE has 8-bit tensor cores.
FAMILIES, MXFP8_SMS = ("8.6", "9.0", "10.0", "12.1"), ("8.9", "12.0")
AMBIENT = ("TORCH_CUDA_ARCH_LIST", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "MAX_JOBS")


def make_toy_tree(root):
    for folder in ("python", "cmake", "csrc/include", "examples"):
        shutil.copytree(
            ROOT / folder,
            root / folder,
            ignore=shutil.ignore_patterns("__pycache__", "dist", "cu1*", "sccache"),
        )
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, root)
    table = root / "pyproject.toml"
    table.write_text(table.read_text().replace("\ntriton_check", "\n# triton_check"))
    shutil.copy(TOY / "kernels.toml", root / "python/archwheel")
    # The toy ops take no tensors, and these are the slow ones to compile.
    unused = shutil.ignore_patterns("argument.*", "tensor_map.*")
    shutil.copytree(ROOT / "csrc/common", root / "csrc/common", ignore=unused)
    for op in ("probe", "spare"):
        (root / "csrc" / op).mkdir()
        for file in (TOY / "probe").iterdir():
            (root / "csrc" / op / file.name).write_text(file.read_text().replace("probe", op))
    return root


def command(*arguments):
    return [sys.executable, "-m", "archwheel", *map(str, arguments)]


def archwheel(*arguments, **variables):
    return subprocess.run(
        command(*arguments), env=os.environ | variables, capture_output=True, text=True
    )


def manifest_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return Manifest.from_json(archive.read(MANIFEST_PATH))


def metadata_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        return archive.read(name).decode()
