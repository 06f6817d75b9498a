"""Makes the copy of a wheel that a variants root lists."""

from dataclasses import replace
from pathlib import Path

from archwheel.index.catalog import VariantCopy
from archwheel.index.upload import Upload, read_upload
from archwheel.index.variants import variant_label, variants_document
from archwheel.slicing import rewrite_wheel
from archwheel.slicing.original import open_wheel


def with_variant_copy(upload: Upload, scratch: Path) -> Upload:
    """All variants of a release must have one version, so the copy drops the local part."""
    entry = upload.entry
    if entry.manifest is None or not entry.manifest.targets:
        return upload
    label = variant_label(entry)
    manifest = replace(
        open_wheel(upload.source).manifest or entry.manifest, version=str(entry.release)
    )
    extra = {"variant.json": variants_document([entry]).encode()} if label else {}
    copy = read_upload(rewrite_wheel(upload.source, scratch / entry.sha256, manifest, extra=extra))
    filename = "-".join(filter(None, [copy.source.stem, label])) + ".whl"
    variant = VariantCopy(filename, label, copy.entry.sha256, str(copy.entry.metadata_sha256))
    return replace(upload, entry=replace(entry, variant=variant), variant_copy=copy)
