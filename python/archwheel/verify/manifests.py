"""The manifests of an input: those of kernel tables, and those of other built or sliced wheels."""

from collections.abc import Iterator, Sequence

from archwheel.formats.manifest import DIST_INFO_FILE, Manifest, library_path
from archwheel.verify.inputs import Input
from archwheel.verify.library import Library
from archwheel.verify.names import printable
from archwheel.verify.results import Problem
from archwheel.verify.sources.distribution import Distribution


def manifests_of(found: Input) -> list[Manifest]:
    plain = (manifest_in_dist_info(found, owner) for owner in found.distributions)
    return [*found.manifests.values(), *filter(None, plain)]


def manifest_problems(
    found: Input, owner: Distribution, libraries: Sequence[Library]
) -> Iterator[Problem]:
    """Those that need no kernel table."""
    manifest = manifest_in_dist_info(found, owner)
    if manifest and manifest.version != owner.version:
        message = f"{owner} has the manifest of version {manifest.version}; build or slice it again"
        yield Problem("manifest-mismatch", message)
    for library in libraries if owner.wheel_name else ():
        is_in_place = library.path == library_path(library.path.partition("/_native/")[0])
        is_from_table = is_in_place and library.trace and library.trace.variants
        if is_from_table and library.path not in found.manifests:
            message = f"{library.path} has no manifest beside it; build the wheel again"
            yield Problem("manifest-mismatch", message, library=library.path)


def manifest_in_dist_info(found: Input, owner: Distribution) -> Manifest | None:
    for location in owner.locations:
        if location.endswith(f".dist-info/{DIST_INFO_FILE}"):
            texts = (environment.tree.text(location) for environment in found.environments)
            if text := next(filter(None, texts), None):
                return Manifest.from_json(
                    text, printable(f"the manifest of {owner} in {found.name}")
                )
    return None
