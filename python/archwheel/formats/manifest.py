"""What a built or sliced wheel says about itself. The verifier checks it against the libraries.

Standard library only: the loader in a table project's wheel reads it.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

FORMAT_VERSION = 2
# In the .dist-info folder of a wheel that has no kernel table.
DIST_INFO_FILE = "archwheel.json"
# Format 1 names no project, since it had only this one.
_FIRST_PROJECT = "archwheel"
_NEW_IN_STACK = {"torch_below": "", "classic_abi": False}

_DAMAGE = ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError
_TABLE_MANIFEST = re.compile(r"((?:\w+/)*\w+)/_native/manifest\.json")
_NAME = re.compile(r"[\w.!+-]*", re.ASCII)
_RELEASE = re.compile(r"(?:[0-9]+(?:\.[0-9]+)*[\w.+]*)?", re.ASCII)


def manifest_path(package: str) -> str:
    """Where a table project's wheel has its manifest. The loader finds it by the package alone."""
    return f"{package.replace('.', '/')}/_native/manifest.json"


def library_path(package: str) -> str:
    return f"{package.replace('.', '/')}/_native/lib{package.rpartition('.')[2]}.so"


MANIFEST_PATH = manifest_path(_FIRST_PROJECT)
LIBRARY_PATH = library_path(_FIRST_PROJECT)


@dataclass(frozen=True)
class BuiltStack:
    """What the libraries were built with, and the torch that they need. Empty: none, or unknown."""

    name: str  # "cu130"
    torch: str
    triton: str
    cuda: str  # "13.0"; empty too if the wheel has libraries for several CUDA lines
    min_torch: str  # empty if it needs no torch, and "0" if any will do
    torch_below: str = ""  # the first torch that is too new: "2.12" for a classic-ABI 2.11 build
    # It calls torch's C++ symbols, which hold for one minor release, whether or not it says which.
    classic_abi: bool = False

    @property
    def torch_specifier(self) -> str | None:
        """Such as ">=2.11,<2.12". Empty if any torch will do, and None if it needs none."""
        if not self.min_torch:
            return None
        lower = "" if self.min_torch == "0" else f">={self.min_torch}"
        return ",".join(filter(None, [lower, self.torch_below and f"<{self.torch_below}"]))


@dataclass(frozen=True)
class BuiltVariant:
    name: str
    min_sm: Sm
    max_sm: Sm | None
    images: tuple[Image, ...]
    # Mangled name to dynamic shared memory in bytes, for each kernel that the variant can launch.
    kernels: Mapping[str, int]
    source_hash: str = ""
    # Of the device code, for evidence.
    image_hashes: Mapping[Image, str] = field(default_factory=dict)
    # Those of `kernels` that are launched with <<<>>>, so with no record of their shared memory.
    unchecked: tuple[str, ...] = ()
    # The op of the same namespace that runs this variant alone, if it has one.
    entry: str = ""

    def image_for(self, device: Sm) -> Image | None:
        """The image that `device` would run, or None if this variant cannot serve it."""
        if device < self.min_sm or (self.max_sm is not None and device > self.max_sm):
            return None
        return choose_image(self.images, device)


@dataclass(frozen=True)
class BuiltOp:
    # Best first. Empty if the op was asked for but no target has a kernel.
    variants: tuple[BuiltVariant, ...]
    # Targets with no kernel, accepted with --allow-fallback.
    fallback: tuple[Sm, ...] = ()
    # Targets on which the project's table says that the op does not exist.
    absent: tuple[Sm, ...] = ()
    # Variants that slicing left with no image. Only their host code is still in the library.
    cut: tuple[BuiltVariant, ...] = ()

    def variants_for(self, device: Sm) -> list[BuiltVariant]:
        """The variants that dispatch may choose on `device`: native code before PTX."""
        usable = [(each, image) for each in self.variants if (image := each.image_for(device))]
        return [variant for variant, _ in sorted(usable, key=lambda pair: pair[1].ptx)]


@dataclass(frozen=True)
class Manifest:
    version: str
    platform: str  # as in the wheel's name, so it may be several tags joined by dots
    stack: BuiltStack
    targets: tuple[Sm, ...]
    ops: Mapping[str, BuiltOp]  # empty unless the project has a kernel table
    # Targets for which the pinned Triton failed, with its reason.
    triton_gaps: Mapping[Sm, str] = field(default_factory=dict)
    name: str = _FIRST_PROJECT  # of the distribution, normalized
    # A table project's import package and `torch.ops` namespace. Empty for any other wheel.
    package: str = _FIRST_PROJECT
    namespace: str = _FIRST_PROJECT
    # Cubins and PTX by which a wheel with no table also serves GPUs that are not among `targets`.
    images: tuple[Image, ...] = ()
    # The oldest driver branch that loads its code on every target. Format 1 did not record it.
    min_driver: int | None = None

    def to_json(self) -> str:
        document = {
            "schema": FORMAT_VERSION,
            "name": self.name,
            "version": self.version,
            "platform": self.platform,
            "stack": vars(self.stack),
            "targets": [str(sm) for sm in self.targets],
            "images": [str(image) for image in self.images],
            "min_driver": self.min_driver,
            "package": self.package,
            "namespace": self.namespace,
            "triton_gaps": {str(sm): reason for sm, reason in self.triton_gaps.items()},
            "ops": {
                name: {
                    "fallback": [str(sm) for sm in op.fallback],
                    "absent": [str(sm) for sm in op.absent],
                    "variants": [_variant_document(variant) for variant in op.variants],
                    "cut": [_variant_document(variant) for variant in op.cut],
                }
                for name, op in self.ops.items()
            },
        }
        return json.dumps(document, indent=1) + "\n"

    def to_json_like(self, earlier: bytes) -> str:
        """In the format of the manifest that it replaces, which the wheel's own loader reads."""
        if json.loads(earlier)["schema"] != 1:
            return self.to_json()
        document = json.loads(self.to_json()) | {"schema": 1}
        # Its reader passes over every other key that it does not know.
        document["stack"] = {k: v for k, v in vars(self.stack).items() if k not in _NEW_IN_STACK}
        for op in document["ops"].values():
            op["variants"] += op.pop("cut")
        return json.dumps(document, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str = "the manifest") -> "Manifest":
        try:
            document = json.loads(text)
            schema = document["schema"]
            if schema == 1:
                return _read_manifest(_from_format_1(document))
            if schema == FORMAT_VERSION:
                return _read_manifest(document)
        except _DAMAGE as error:
            raise InputError(
                f"{origin} is damaged ({error!r}); download or build the wheel again"
            ) from error
        raise InputError(
            f"{origin} has format {schema!r} and this archwheel reads formats 1 to "
            f"{FORMAT_VERSION}; upgrade archwheel"
        )


def find_manifest(paths: Iterable[str]) -> str | None:
    """Which file is the manifest, among those of one wheel or one installed distribution."""
    present = set(paths)
    for path in sorted(present):
        folder, _, name = path.partition("/")
        if folder.endswith(".dist-info") and name == DIST_INFO_FILE:
            return path
        table = _TABLE_MANIFEST.fullmatch(path)
        # Another project may have a file of that name, but not our library beside it as well.
        if table and (path == MANIFEST_PATH or library_path(table[1].replace("/", ".")) in present):
            return path
    return None


def installed_path(wheel_path: str) -> Path:
    """Where a file of our wheel lies in this installation."""
    return Path(__file__).parents[2] / wheel_path


def installed_manifest() -> Manifest | None:
    """The manifest beside this package, or None if only the tools are installed."""
    path = installed_path(MANIFEST_PATH)
    return Manifest.from_json(path.read_bytes(), str(path)) if path.exists() else None


def distribution_manifest(distribution: "Distribution") -> Manifest | None:
    """The manifest of any installed distribution, without importing it. None if it has none."""
    found = find_manifest(map(str, distribution.files or ()))
    if found is None:
        return None
    path = Path(str(distribution.locate_file(found)))
    try:
        return Manifest.from_json(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; reinstall its wheel") from error


def _variant_document(variant: BuiltVariant) -> dict[str, Any]:
    return {
        "name": variant.name,
        "min_sm": str(variant.min_sm),
        "max_sm": None if variant.max_sm is None else str(variant.max_sm),
        "images": [str(image) for image in variant.images],
        "source_hash": variant.source_hash,
        "kernels": dict(sorted(variant.kernels.items())),
        "image_hashes": {str(image): each for image, each in sorted(variant.image_hashes.items())},
        "unchecked": list(variant.unchecked),
        "entry": variant.entry,
    }


def _read_variant(document: dict[str, Any]) -> BuiltVariant:
    return BuiltVariant(
        name=str(document["name"]),
        min_sm=Sm.from_dotted(document["min_sm"]),
        max_sm=None if document["max_sm"] is None else Sm.from_dotted(document["max_sm"]),
        images=tuple(map(Image.from_name, document["images"])),
        kernels={name: int(size) for name, size in document["kernels"].items()},
        source_hash=str(document["source_hash"]),
        image_hashes={
            Image.from_name(name): str(each) for name, each in document["image_hashes"].items()
        },
        unchecked=tuple(map(str, document["unchecked"])),
        entry=_text(document, "entry"),
    )


def _text(document: dict[str, Any], key: str, pattern: re.Pattern[str] = _NAME) -> str:
    """These end up in file names, pages and commands."""
    value = document[key]
    if not isinstance(value, str):
        raise TypeError(f"its {key} is not text")
    if not pattern.fullmatch(value):
        raise ValueError(f"its {key} is {value!r}")
    return value


def _read_stack(document: dict[str, Any]) -> BuiltStack:
    keys = "torch", "triton", "cuda", "min_torch", "torch_below"
    versions = {key: _text(document, key, _RELEASE) for key in keys}
    classic_abi = bool(document["classic_abi"])
    return BuiltStack(_text(document, "name"), **versions, classic_abi=classic_abi)


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    added = {"image_hashes": {}, "unchecked": [], "entry": ""}
    ops = {
        name: op | {"absent": [], "cut": [], "variants": [each | added for each in op["variants"]]}
        for name, op in document["ops"].items()
    }
    names = dict.fromkeys(("name", "package", "namespace"), _FIRST_PROJECT)
    stack = document["stack"] | _NEW_IN_STACK
    return document | names | {"stack": stack, "ops": ops, "images": [], "min_driver": None}


def _read_manifest(document: dict[str, Any]) -> Manifest:
    return Manifest(
        name=_text(document, "name"),
        version=_text(document, "version"),
        platform=_text(document, "platform"),
        stack=_read_stack(document["stack"]),
        targets=tuple(map(Sm.from_dotted, document["targets"])),
        images=tuple(map(Image.from_name, document["images"])),
        min_driver=None if document["min_driver"] is None else int(document["min_driver"]),
        package=_text(document, "package"),
        namespace=_text(document, "namespace"),
        ops={
            name: BuiltOp(
                variants=tuple(map(_read_variant, op["variants"])),
                fallback=tuple(map(Sm.from_dotted, op["fallback"])),
                absent=tuple(map(Sm.from_dotted, op["absent"])),
                cut=tuple(map(_read_variant, op["cut"])),
            )
            for name, op in document["ops"].items()
        },
        triton_gaps={Sm.from_dotted(sm): why for sm, why in document["triton_gaps"].items()},
    )
