"""What a file must be before an index takes it, and for which GPUs it is then offered."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from archwheel.arch.image import Image
from archwheel.arch.parse import ArchList
from archwheel.arch.sm import Sm, sm_table, tegra_sms
from archwheel.errors import GapError, InputError
from archwheel.formats.manifest import Manifest
from archwheel.index.catalog import Entry
from archwheel.index.choose import covers
from archwheel.index.roots import RESERVED_NAME
from archwheel.index.upload import Upload, read_upload
from archwheel.runtime.fit import admits, in_words, numbers
from archwheel.slicing import describe_wheel
from archwheel.verify import Report, Verdict, render_text, verify_paths

# Our toolkits no longer compile for these, but other projects' wheels have code for them.
_OLDER_SMS = tuple(map(Sm.from_number, (50, 52, 60, 61, 70)))
_REBUILD = "make it again with `archwheel build` or `archwheel slice`"


class Terms(NamedTuple):
    """The options of `index add`."""

    fail_on: str = "gap"
    ignore: Sequence[str] = ()
    torch: str | None = None


def admit(path: Path, terms: Terms) -> Upload:
    """Raises unless `path` is a release's verified wheel, pure wheel or sdist."""
    upload = read_upload(path)
    entry = upload.entry
    if entry.version.is_prerelease:
        raise InputError(
            f"{path}: {entry.release} is not a release, and an index keeps every file for good; "
            "install it by its path, or publish a final version"
        )
    if RESERVED_NAME.fullmatch(entry.name):
        raise InputError(
            f"{path}: an index has folders named like {entry.name}; rename the project"
        )
    is_pure = not upload.has_libraries and entry.filename.endswith(("-any.whl", ".tar.gz"))
    if is_pure and entry.manifest is None and entry.label is None:
        return upload
    if entry.cpu is None:
        raise GapError(
            f"{path} is not a pure wheel, yet its platform tag names no Linux CPU; an index takes "
            "compiled code in manylinux and linux wheels only"
        )
    if entry.manifest:
        _check_label(entry, entry.manifest, path)
        report = _verify(path, [*entry.manifest.targets, *_other_sms(entry)], terms)
        manifest = entry.manifest
    else:
        report = _verify(path, _known_sms(entry), terms)
        manifest = _describe(path, report, terms)
        _check_label(entry, manifest, path)
    floors = [each.min_driver for each in report.libraries if each.min_driver]
    entry = replace(
        entry,
        manifest=_with_torch(manifest, terms.torch, path),
        min_driver=manifest.min_driver or max(floors, default=None),
        verdicts=_verdicts(path, report, manifest, terms, is_own=entry.manifest is not None),
    )
    return replace(upload, entry=entry)


def _check_label(entry: Entry, manifest: Manifest, path: Path) -> None:
    label, stack = entry.label, manifest.stack
    if label is None:
        if manifest.ops:  # Its options may have left ops out, and only the label would say so.
            raise InputError(f"{path} has kernels but its version names no GPU; {_REBUILD}")
        return
    if label.custom:
        raise InputError(
            f"{path} was built with options that change its contents (.x{label.custom}), so no "
            "standard root takes it; install it by its path, or build it without them"
        )
    promised = {image.sm for image in label.images if not image.ptx}
    other_cuda = label.stack and stack.name and label.stack[:4] != stack.name[:4]
    if other_cuda or not promised <= set(manifest.targets):
        built = f"{stack.name or 'several CUDAs'} and SM {', '.join(map(str, manifest.targets))}"
        raise GapError(f"{path} is named {label} but was built for {built}; {_REBUILD}")


def _known_sms(entry: Entry) -> list[Sm]:
    sms = [*_OLDER_SMS, *sm_table()]
    return [sm for sm in sms if entry.cpu == "aarch64" or sm not in tegra_sms()]


def _other_sms(entry: Entry) -> list[Sm]:
    """Where it may run too. A kernel table says that for itself."""
    manifest = entry.compiled
    return [
        sm
        for sm in ([] if manifest.ops else _known_sms(entry))
        if covers(manifest, sm) or any(Image(target).runs_on(sm) for target in manifest.targets)
    ]


def _verify(path: Path, sms: Sequence[Sm], terms: Terms) -> Report:
    return verify_paths([path], sms, fail_on=terms.fail_on, ignore=terms.ignore)


def _describe(path: Path, report: Report, terms: Terms) -> Manifest:
    """For a wheel that has none. Its targets are the GPUs that its code was compiled for."""
    images = {image for library in report.libraries for image in library.image_bytes}
    unbroken = {sm for sm, verdict in report.verdicts.items() if verdict != Verdict.BROKEN}
    alive = [each for each in images if each.sm in unbroken]
    if not alive:
        own = sorted({image.sm for image in images})
        raise _refusal(path, _verify(path, own, terms) if own else report)
    targets = tuple(sorted({image.sm for image in alive if not image.ptx}))
    ptx = tuple(sorted(image for image in alive if image.ptx))
    arch = ArchList(targets or (ptx[-1].sm,), ptx[-1:])
    return replace(describe_wheel(path, arch), targets=targets)


def _with_torch(manifest: Manifest, torch: str | None, path: Path) -> Manifest:
    stack = manifest.stack
    if torch is None or stack.torch_specifier is None or manifest.ops:
        return manifest
    if not admits(stack.torch_specifier, torch):
        raise InputError(
            f"{path} needs torch {in_words(stack.torch_specifier)}, not {torch}; "
            "add it without --torch"
        )
    if stack.torch_below:
        return manifest
    major, minor = numbers(torch)[:2]
    first, below = f"{major}.{minor}", f"{major}.{minor + 1}"
    return replace(manifest, stack=replace(stack, torch=torch, min_torch=first, torch_below=below))


def _verdicts(
    path: Path, report: Report, manifest: Manifest, terms: Terms, *, is_own: bool
) -> dict[Sm, str | None]:
    """It must pass on its targets. Another GPU is offered it only if nothing more fails there.

    `is_own` says that the manifest came with the wheel, which is then a slice or one of our builds.
    """
    targets = manifest.targets or tuple(image.sm for image in manifest.images)
    others = set(report.targets) - set(targets)
    if any(problem.sm not in others for problem in report.failures):
        raise _refusal(path, _verify(path, targets, terms))
    lost = [*report.problems, *report.failures]
    accepted = {(each.op, each.library) for each in lost if each.sm not in others}
    refused = {each.sm for each in lost if (each.op, each.library) not in accepted}
    for sm, verdict in report.verdicts.items():
        # That GPU's own images may have been cut, and host code may still pick their kernels.
        was_cut = is_own and not covers(manifest, sm)
        if verdict == Verdict.BROKEN or (was_cut and verdict != Verdict.RUNS):
            refused.add(sm)
    return {sm: None if sm in others & refused else str(v) for sm, v in report.verdicts.items()}


def _refusal(path: Path, report: Report) -> GapError:
    text = f"{path} fails verification, so nothing was published\n{render_text(report).rstrip()}"
    if report.libraries and Verdict.BROKEN not in report.verdicts.values():
        text += "\nTo publish it as it is, add --fail-on broken, or name the ops with --ignore."
    return GapError(text)
