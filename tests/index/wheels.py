"""Wheels for tests of choosing, publishing and installing.

They hold the real Python package and a manifest but no library, so `index add` refuses those that
claim kernels; `publish_unverified` is the way round it.
"""

import base64
import hashlib
import io
import platform
import tarfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import archwheel
from archwheel.arch.image import Image
from archwheel.arch.parse import FAT_PTX, fat_sms
from archwheel.formats.local_version import LocalVersion
from archwheel.formats.manifest import MANIFEST_PATH, BuiltOp, BuiltStack, BuiltVariant, Manifest
from archwheel.index.add import publish
from archwheel.index.catalog import Entry
from archwheel.index.upload import read_upload
from archwheel.project.stacks import find_stack
from archwheel.project.table import kernel_table

CPU = platform.machine()
PLATFORM = f"manylinux_2_28_{CPU}"
RELEASE = archwheel.__version__


def manifest_for(version, platform=PLATFORM):
    """What a build of `version`, such as 0.1.0+cu130.sm86.ptx86, would record."""
    label = LocalVersion.parse(version)
    stack = find_stack(label.stack)
    if label.slice == "fat":
        images = [*map(Image, fat_sms(stack.cuda)), FAT_PTX]
    else:
        names = label.slice.replace("sm", "sm_").replace("ptx", "compute_").split(".")
        images = list(map(Image.from_name, names))
    ops = {
        name: BuiltOp(
            tuple(
                BuiltVariant(each.name, each.min_sm, None, served, {})
                for each in op.variants
                if each.portable and (served := tuple(i for i in images if each.serves(i.sm)))
            )
        )
        for name, op in kernel_table().items()
    }
    cuda = ".".join(map(str, stack.cuda))
    built = BuiltStack(stack.name, stack.torch, stack.triton, cuda, stack.min_torch)
    return Manifest(version, platform, built, tuple(i.sm for i in images if not i.ptx), ops)


def entry_for(version, platform=PLATFORM, **changes):
    manifest = manifest_for(version, platform)
    entry = Entry(
        f"archwheel-{version}-py3-none-{platform}.whl",
        sha256="0" * 64,
        size=1_000_000 * len(manifest.targets),
        requires_python=">=3.11",
        manifest=manifest,
        min_driver=find_stack(manifest.stack.name).min_driver,
    )
    return replace(entry, **changes)


@cache
def package_files():
    package = Path(archwheel.__file__).parent
    return {
        str(path.relative_to(package.parent)): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and not {"__pycache__", "_native"} & set(path.parts)
    }


def write_wheel(path, files):
    """Writes `files` and a true RECORD."""
    info = "-".join(path.name.split("-")[:2]) + ".dist-info"
    files = {name: data for name, data in files.items() if name != f"{info}/RECORD"}
    rows = []
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.append(f"{name},sha256={digest},{len(data)}\n")
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data)
    return path


def read_wheel(path):
    with zipfile.ZipFile(path) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}


def metadata(name, version, requires=(), python=">=3.11"):
    lines = [f"Name: {name}", f"Version: {version}", f"Requires-Python: {python}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    return "\n".join(["Metadata-Version: 2.1", *lines, ""]).encode()


def project_wheel(folder, name, version, files, platform="any", tags="py3-none", **fields):
    info = f"{name}-{version}.dist-info"
    tag = f"{tags}-{platform}"
    described = {
        f"{info}/METADATA": metadata(name, version, **fields),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    return write_wheel(folder / f"{name}-{version}-{tag}.whl", files | described)


def our_wheel(folder, version, platform=PLATFORM, *, extra=None, runnable=False, **fields):
    """The tools wheel if `version` has no local part."""
    files = dict(package_files() if runnable else {"archwheel/__init__.py": b""}) | (extra or {})
    scripts = b"[console_scripts]\narchwheel = archwheel.cli:main\n"
    files[f"archwheel-{version}.dist-info/entry_points.txt"] = scripts
    if "+" not in version:
        return project_wheel(folder, "archwheel", version, files, **fields)
    manifest = manifest_for(version, platform)
    files[MANIFEST_PATH] = manifest.to_json().encode()
    requires = [f"torch>={manifest.stack.min_torch}", *fields.pop("requires", ())]
    return project_wheel(folder, "archwheel", version, files, platform, requires=requires, **fields)


def torch_wheel(folder, version, cuda, code=b"", extra=None):
    """Enough of a torch release for a resolver, which would otherwise download gigabytes."""
    described = f"__version__ = {version!r}\ncuda: 'str | None' = {cuda!r}\n".encode()
    files = {"torch/__init__.py": code, "torch/version.py": described} | (extra or {})
    return project_wheel(folder, "torch", version, files)


def our_sdist(folder, version):
    path = folder / f"archwheel-{version}.tar.gz"
    text = metadata("archwheel", version)
    member = tarfile.TarInfo(f"archwheel-{version}/PKG-INFO")
    member.size = len(text)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(text))
    return path


def publish_unverified(root, paths, variants=False):
    return publish(root, [read_upload(path) for path in paths], variants=variants)
