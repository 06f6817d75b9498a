"""Container images, as `docker save` writes them or as an OCI layout, in a folder or a tar file."""

import hashlib
import json
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from archwheel.binary import limits
from archwheel.binary.buffer import FormatError
from archwheel.binary.wheel import check_limit
from archwheel.errors import InputError
from archwheel.verify.names import printable
from archwheel.verify.sources import archive
from archwheel.verify.sources.contents import Input, distinct, sort_members
from archwheel.verify.sources.environment import (
    Environment,
    environments_among,
    is_cached_copy,
    split_library_path,
)
from archwheel.verify.sources.member import unpack
from archwheel.verify.sources.selection import Selection, cpu_named

# Gives None for a file that is not there.
Opener = Callable[[str], IO[bytes] | None]

_BLOB = re.compile(r"blobs/(sha256|sha512)/([0-9a-f]{64,128})")
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_MOST_MANIFESTS, _MOST_LAYERS = 1000, 1000


class _Image(NamedTuple):
    tag: str
    cpu: str
    layers: list[str]
    library_path: tuple[str, ...]


def is_layout(folder: Path) -> bool:
    return (folder / "oci-layout").is_file() and (folder / "index.json").is_file()


def container_inputs(
    path: Path, selection: Selection, new_folder: Callable[[], Path]
) -> Iterator[Input]:
    with ExitStack() as stack:
        opener = _in_folder(path) if path.is_dir() else _in_tar(path, stack, new_folder)
        try:
            images = list(_images(opener))
        except FormatError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise FormatError(f"its list of images is damaged ({error!r})") from error
        if not images:
            raise InputError(
                printable(f"cannot read {path}: it holds no Linux container image; ")
                + "if it is a source distribution, build a wheel from it first, else unpack it"
            )
        images = _for_cpu(images, selection, path)
        for image in images:
            name = f"{path} ({image.tag})" if len(images) > 1 and image.tag else str(path)
            yield _image_input(name, image, opener, new_folder())


def _for_cpu(images: Sequence[_Image], selection: Selection, path: Path) -> list[_Image]:
    cpus = sorted({image.cpu for image in images})
    wanted = selection.cpu or (cpus[0] if len(cpus) == 1 else selection.machine)
    if wanted not in cpus:
        held = printable(f"{path} has images for {', '.join(cpus)}")
        raise InputError(f"{held} and none for {wanted}; choose with --cpu")
    return list({tuple(each.layers): each for each in images if each.cpu == wanted}.values())


def _image_input(name: str, image: _Image, opener: Opener, scratch: Path) -> Input:
    check_limit(len(image.layers), _MOST_LAYERS, "it has {} layers")
    unpacker = archive.Unpacker(scratch)
    for layer in image.layers:
        with archive.as_format_errors(), _blob(opener, layer) as file:
            unpacker.add(file)
    tree = unpacker.tree
    members = [member for member in tree.files() if not is_cached_copy(member.location, tree)]
    locations = [member.location for member in members]
    environments = environments_among(tree, locations, image.library_path)
    system = Environment(tree, has_system=True, library_path=image.library_path)
    return sort_members(Input(name, environments=[*environments, system]), distinct(members))


def _in_folder(folder: Path) -> Opener:
    def opener(name: str) -> IO[bytes] | None:
        file = folder / posixpath.normpath("/" + name).lstrip("/")
        return file.open("rb") if file.is_file() else None

    return opener


def _in_tar(path: Path, stack: ExitStack, new_folder: Callable[[], Path]) -> Opener:
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    with archive.as_format_errors():
        if (stream := archive.decompressed(file)) is not file:
            # Its layers are read in another order than they lie in.
            unpack(path.name, 0, _within_limit(stream), plain := new_folder() / "image.tar")
            file = stack.enter_context(plain.open("rb"))
        if not is_tar(file):
            return lambda _: None
        tar = archive.open_tar(file)
        by_name = {posixpath.normpath(entry.name): entry for entry in archive.entries(tar)}

    def opener(name: str) -> IO[bytes] | None:
        entry = by_name.get(posixpath.normpath(name))
        if entry and (entry.issym() or entry.islnk()):
            # docker stores a layer that comes twice as a link.
            folder = posixpath.dirname(name) if entry.issym() else ""
            entry = by_name.get(posixpath.normpath(posixpath.join(folder, entry.linkname)))
        return tar.extractfile(entry) if entry and entry.isreg() else None

    return opener


def is_tar(file: IO[bytes]) -> bool:
    block = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    return block[257:262] == b"ustar"


def _within_limit(stream: IO[bytes]) -> Iterator[bytes]:
    for piece in archive.pieces(stream):
        check_limit(stream.tell(), limits.MAX_WHEEL_BYTES, "it unpacks to {} bytes")
        yield piece


def _blob(opener: Opener, name: str) -> IO[bytes]:
    file = opener(name)
    if file is None:
        raise FormatError(f"it lacks {name}")
    if digest := _BLOB.fullmatch(name):
        checksum = hashlib.new(digest[1])
        for piece in archive.pieces(file):
            checksum.update(piece)
        if checksum.hexdigest() != digest[2]:
            file.close()
            raise FormatError(f"the checksum of {name} is wrong")
        file.seek(0)
    return file


def _document(opener: Opener, name: str) -> Any:
    with archive.as_format_errors(), _blob(opener, name) as file:
        check_limit(file.seek(0, 2), limits.MAX_MANIFEST_BYTES, "its description takes {} bytes")
        file.seek(0)
        return json.loads(b"".join(archive.pieces(file)))


def _has(opener: Opener, name: str) -> bool:
    file = opener(name)
    if file is not None:
        file.close()
    return file is not None


def _blob_name(descriptor: Any) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def _images(opener: Opener) -> Iterator[_Image]:
    is_oci = _has(opener, "index.json") and _has(opener, "oci-layout")
    # Docker may write both lists, and leave an image that has no tag out of this one.
    listed = _document(opener, "index.json")["manifests"] or [] if is_oci else []
    if not listed and _has(opener, "manifest.json"):
        for each in _document(opener, "manifest.json"):
            tag = (each.get("RepoTags") or [""])[0]
            yield from _described(opener, tag, each["Config"], each["Layers"])
    pending = [("", each) for each in listed]
    for tag, descriptor in pending:
        check_limit(len(pending), _MOST_MANIFESTS, "it lists {} images")
        names = descriptor.get("annotations") or {}
        tag = next(filter(None, map(names.get, _NAME_ANNOTATIONS)), tag)
        # An index lists every platform of an image, though only some were pulled.
        if "platform" in descriptor and not _has(opener, _blob_name(descriptor)):
            continue
        manifest = _document(opener, _blob_name(descriptor))
        pending += ((tag, each) for each in manifest.get("manifests", ()))
        if "layers" in manifest and "artifactType" not in manifest:
            layers = list(map(_blob_name, manifest["layers"]))
            yield from _described(opener, tag, _blob_name(manifest["config"]), layers)


def _described(opener: Opener, tag: str, config_name: str, layers: list[str]) -> Iterator[_Image]:
    """Nothing for an attestation, or an image of another system."""
    config = _document(opener, config_name)
    if config.get("os", "linux") == "linux":
        variables = dict(
            each.partition("=")[::2] for each in (config.get("config") or {}).get("Env") or ()
        )
        cpu = str(config.get("architecture", "amd64"))
        library_path = split_library_path(variables.get("LD_LIBRARY_PATH", ""))
        yield _Image(str(tag), cpu_named(cpu), list(map(str, layers)), library_path)
