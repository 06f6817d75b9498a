"""Small wheels, images and conda packages, written as their own tools write them."""

import gzip
import hashlib
import io
import json
import platform
import struct
import tarfile
import zipfile

import zstandard

from archwheel.binary.elf import Elf

CPU = platform.machine()


def package_files(name, files, version="1.0", requires=(), tag=f"py3-none-linux_{CPU}"):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return {path: as_bytes(content) for path, content in files.items()}


def as_bytes(content):
    if hasattr(content, "read_bytes"):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else content


def wheel_of(folder, name, files, version="1.0", requires=(), tag=f"py3-none-linux_{CPU}"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for inner, content in package_files(name, files, version, requires, tag).items():
            wheel.writestr(inner, content)
    return path


def tar_of(files):
    """A value is a file's content, None for a folder, or (tarfile.SYMTYPE, target)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, content in files.items():
            entry, body = tarfile.TarInfo(name), b""
            if content is None:
                entry.type = tarfile.DIRTYPE
            elif isinstance(content, tuple):
                entry.type, entry.linkname = content
            else:
                entry.size = len(body := as_bytes(content))
            tar.addfile(entry, io.BytesIO(body))
    return data.getvalue()


def image_config(architecture="amd64", variables=()):
    return json.dumps({"os": "linux", "architecture": architecture, "config": {"Env": variables}})


def docker_files(*layers, variables=()):
    files = {f"{number:064x}/layer.tar": tar_of(each) for number, each in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": ["toy:latest"], "Layers": list(files)}]
    return files | {
        "config.json": image_config(variables=variables),
        "manifest.json": json.dumps(manifest),
    }


def oci_files(**layers_by_architecture):
    files = {"oci-layout": '{"imageLayoutVersion": "1.0.0"}'}

    def blob(content, **more):
        digest = hashlib.sha256(content := as_bytes(content)).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        return {"digest": f"sha256:{digest}", "size": len(content), **more}

    manifests = [{"digest": "sha256:" + "0" * 64, "platform": {"architecture": "s390x"}}]
    for architecture, layers in layers_by_architecture.items():
        packers = [gzip.compress, zstandard.compress, bytes] * len(layers)
        packed = [blob(pack(tar_of(each))) for pack, each in zip(packers, layers, strict=False)]
        manifest = {"config": blob(image_config(architecture)), "layers": packed}
        manifests.append(blob(json.dumps(manifest), platform={"architecture": architecture}))
    attestation = {"config": blob('{"os": "unknown"}'), "layers": [blob("{}")]}
    manifests.append(blob(json.dumps(attestation)))
    files["index.json"] = json.dumps({"manifests": [blob(json.dumps({"manifests": manifests}))]})
    return files


CONDA_INDEX = {"info/index.json": json.dumps({"name": "toy", "version": "1.0", "depends": []})}


def conda_of(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as package:
        package.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        for part, content in ("pkg", files), ("info", CONDA_INDEX):
            package.writestr(f"{part}-toy-1.0-0.tar.zst", zstandard.compress(tar_of(content)))
    return data.getvalue()


def dll_of(library):
    """A Windows library with the fatbins of a Linux one."""
    elf = Elf(library.read_bytes())
    return dll_with(b".nv_fatb", elf.contents(elf.section(".nv_fatbin")))


def dll_with(name, content):
    stored = content + bytes(-len(content) % 512)
    dos = b"MZ".ljust(60, b"\0") + struct.pack("<I", 64)
    coff = b"PE\0\0" + struct.pack("<HH12xHH", 0x8664, 1, 240, 0x2022)
    optional = struct.pack("<H22xQII16xII44xI128x", 0x20B, 1 << 32, 4096, 512, 1 << 24, 512, 16)
    section = struct.pack("<8sIIII12xI", name, len(content), 4096, len(stored), 512, 0x40000040)
    return (dos + coff + optional + section).ljust(512, b"\0") + stored
