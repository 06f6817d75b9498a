"""What a compiled wheel says about itself. The verifier checks it against the library."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.errors import InputError

FORMAT_VERSION = 1
MANIFEST_PATH = "archwheel/_native/manifest.json"
LIBRARY_PATH = "archwheel/_native/libarchwheel.so"


@dataclass(frozen=True)
class BuiltStack:
    """The versions that the library was built with."""

    name: str
    torch: str
    triton: str
    cuda: str
    min_torch: str


@dataclass(frozen=True)
class BuiltVariant:
    name: str
    min_sm: Sm
    max_sm: Sm | None
    images: tuple[Image, ...]
    # Mangled name to dynamic shared memory in bytes, for each kernel that the variant can launch.
    kernels: Mapping[str, int]
    source_hash: str = ""

    def image_for(self, device: Sm) -> Image | None:
        """The image that `device` would run, or None if this variant cannot serve it."""
        if device < self.min_sm or (self.max_sm is not None and device > self.max_sm):
            return None
        return choose_image(self.images, device)


@dataclass(frozen=True)
class BuiltOp:
    # Best first. Empty if the op was asked for but no target has a kernel, so it is not registered.
    variants: tuple[BuiltVariant, ...]
    # Targets with no kernel, accepted with --allow-fallback.
    fallback: tuple[Sm, ...] = ()

    def variants_for(self, device: Sm) -> list[BuiltVariant]:
        """The variants that dispatch may choose on `device`: native code before PTX."""
        usable = [(each, image) for each in self.variants if (image := each.image_for(device))]
        return [variant for variant, _ in sorted(usable, key=lambda pair: pair[1].ptx)]


@dataclass(frozen=True)
class Manifest:
    version: str
    platform: str
    stack: BuiltStack
    targets: tuple[Sm, ...]
    ops: Mapping[str, BuiltOp]
    # Targets for which the pinned Triton failed, with its reason.
    triton_gaps: Mapping[Sm, str] = field(default_factory=dict)

    def to_json(self) -> str:
        document = {
            "schema": FORMAT_VERSION,
            "version": self.version,
            "platform": self.platform,
            "stack": vars(self.stack),
            "targets": [str(sm) for sm in self.targets],
            "triton_gaps": {str(sm): reason for sm, reason in self.triton_gaps.items()},
            "ops": {
                name: {
                    "fallback": [str(sm) for sm in op.fallback],
                    "variants": [_variant_document(variant) for variant in op.variants],
                }
                for name, op in self.ops.items()
            },
        }
        return json.dumps(document, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str = "the manifest") -> "Manifest":
        try:
            document = json.loads(text)
            schema = document["schema"]
            if schema == FORMAT_VERSION:
                return _read_manifest(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{origin} is damaged ({error!r}); download or build the wheel again"
            ) from error
        raise InputError(
            f"{origin} has format {schema!r} and this archwheel reads format {FORMAT_VERSION}; "
            "upgrade archwheel"
        )


def installed_path(wheel_path: str) -> Path:
    """Where a file of our wheel lies in this installation."""
    return Path(__file__).parents[2] / wheel_path


def installed_manifest() -> Manifest | None:
    """The manifest beside this package, or None if only the tools are installed."""
    path = installed_path(MANIFEST_PATH)
    return Manifest.from_json(path.read_bytes(), str(path)) if path.exists() else None


def _variant_document(variant: BuiltVariant) -> dict[str, Any]:
    return {
        "name": variant.name,
        "min_sm": str(variant.min_sm),
        "max_sm": None if variant.max_sm is None else str(variant.max_sm),
        "images": [str(image) for image in variant.images],
        "source_hash": variant.source_hash,
        "kernels": dict(sorted(variant.kernels.items())),
    }


def _read_variant(document: dict[str, Any]) -> BuiltVariant:
    return BuiltVariant(
        name=str(document["name"]),
        min_sm=Sm.from_dotted(document["min_sm"]),
        max_sm=None if document["max_sm"] is None else Sm.from_dotted(document["max_sm"]),
        images=tuple(map(Image.from_name, document["images"])),
        kernels={name: int(size) for name, size in document["kernels"].items()},
        source_hash=str(document["source_hash"]),
    )


def _read_stack(document: dict[str, Any]) -> BuiltStack:
    for key, value in document.items():
        if not isinstance(value, str):
            raise TypeError(f"the stack's {key} is not text")
    return BuiltStack(**document)


def _read_manifest(document: dict[str, Any]) -> Manifest:
    return Manifest(
        version=str(document["version"]),
        platform=str(document["platform"]),
        stack=_read_stack(document["stack"]),
        targets=tuple(map(Sm.from_dotted, document["targets"])),
        ops={
            name: BuiltOp(
                variants=tuple(map(_read_variant, op["variants"])),
                fallback=tuple(map(Sm.from_dotted, op["fallback"])),
            )
            for name, op in document["ops"].items()
        },
        triton_gaps={Sm.from_dotted(sm): why for sm, why in document["triton_gaps"].items()},
    )
