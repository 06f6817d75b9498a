"""Judges the kernels of one fatbin, each on the image that the driver would choose."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archwheel.arch.image import FIRST_CUDA_SHARED_WITH_TEGRA, Image, choose_image
from archwheel.arch.sm import Sm
from archwheel.binary.body import Body, Habits
from archwheel.binary.buffer import Buffer, FormatError
from archwheel.binary.cubin import Cubin
from archwheel.binary.fatbin import Entry, Fatbin
from archwheel.verify.drivers import NEWEST_KNOWN, driver_text, lowest_driver
from archwheel.verify.status import Judgement, Status

# One verdict for each target, in order.
Judgements = tuple[Judgement, ...]


class Question(NamedTuple):
    targets: tuple[Sm, ...]
    driver: int | None = None
    # Also describe each kernel in every image, chosen or not, as our own wheels are checked.
    every_image: bool = False
    # The library is for aarch64, so it may be tried on a Jetson.
    on_arm: bool = False


class Compiled(NamedTuple):
    """One kernel in one image."""

    body: Body
    static_shared_bytes: int = 0
    habits: Habits = Habits()


@dataclass
class FatbinFindings:
    relocatable: bool
    # For each target, whether any image runs on it.
    served: tuple[bool, ...] = ()
    kernels: dict[str, Judgements] = field(default_factory=dict)
    compiled: dict[str, dict[Image, Compiled]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    # The oldest driver that loads all of its cubins.
    min_driver: int = 0
    # The newest CUDA release that compiled one of its cubins.
    toolkit: tuple[int, int] | None = None
    # Kernels that run, but seem to have lost a part to `#if __CUDA_ARCH__`, each with the sign.
    suspects: dict[Sm, dict[str, str]] = field(default_factory=dict)
    # The Jetsons that are judged on a cubin for servers, which is not promised to run there.
    unpromised: tuple[Sm, ...] = ()
    # For each target, whether it is built for a list of GPUs that ends before that one.
    predates: tuple[bool, ...] = ()


@dataclass
class _Contents:
    """One image as far as it was read. A kernel maps to None if only its name was needed."""

    kernels: dict[str, Compiled | None] = field(default_factory=dict)
    error: str | None = None
    label: str = ""
    toolkit: tuple[int, int] | None = None
    min_driver: int = 0

    def odd_kernels(self) -> set[str]:
        return {name for name, each in self.kernels.items() if each and each.habits != Habits()}


def judge_fatbin(data: Buffer, fatbin: Fatbin, question: Question) -> FatbinFindings:
    entries: dict[Image, list[Entry]] = {}
    for entry in fatbin.entries:
        if not entry.opaque:
            entries.setdefault(entry.image, []).append(entry)
    images = sorted(entries, key=lambda image: (image.ptx, image))
    # Only a cubin says which CUDA built it, so those that a Jetson may take are read either way.
    widest = [choose_image(images, sm, FIRST_CUDA_SHARED_WITH_TEGRA) for sm in question.targets]
    choices = [choose_image(images, sm) for sm in question.targets]
    contents: dict[Image, _Contents] = {}
    odd: set[str] = set()
    for image in images:
        examine = question.every_image or image in choices or image in widest
        # Each cubin is listed, since `#if` can leave a kernel out of some. PTX, which is slow to
        # list and made from the same source, only if no cubin has named the kernels.
        if examine or not image.ptx or all(each.error for each in contents.values()):
            contents[image] = _read(data, entries[image], None if examine else odd)
            odd |= contents[image].odd_kernels()
    _settle_watchers(data, entries.values(), contents)

    toolkit = max((each.toolkit for each in contents.values() if each.toolkit), default=None)
    promised = (
        [choose_image(images, sm, toolkit) for sm in question.targets]
        if widest != choices
        else choices
    )
    choices = [
        image or (tried if question.on_arm else None)
        for image, tried in zip(promised, widest, strict=True)
    ]

    findings = FatbinFindings(
        fatbin.relocatable, tuple(image is not None for image in choices), toolkit=toolkit
    )
    # One SM alone, or its own instructions, mark a variant that host code may never pick here.
    is_general = len({image.sm for image in images if not image.suffix}) > 1
    for sm, chosen, sure in zip(question.targets, choices, promised, strict=True):
        findings.predates += (is_general and not chosen and max(images).sm < sm,)
        findings.unpromised += (sm,) if chosen != sure else ()
        if chosen and odd and (suspects := _suspects(chosen, contents)):
            findings.suspects[sm] = suspects
    for image, each in contents.items():
        if each.error:
            findings.unreadable.append(each.error)
        if not image.ptx:
            findings.min_driver = max(findings.min_driver, each.min_driver)
        for name, compiled in each.kernels.items():
            if question.every_image and compiled:
                findings.compiled.setdefault(name, {})[image] = compiled

    names = list(dict.fromkeys(name for each in contents.values() for name in each.kernels))
    if findings.unreadable and not names:
        names = [f"(the kernels of the fatbin at {fatbin.offset:#x})"]
    if names:
        columns = [
            _verdicts(names, contents[image], image, question.driver)
            if image
            else [Judgement(Status.MISSING, no_image_reason(images, sm))] * len(names)
            for sm, image in zip(question.targets, choices, strict=True)
        ]
        distinct: dict[Judgements, Judgements] = {}
        for name, row in zip(names, zip(*columns, strict=True), strict=False):
            findings.kernels[name] = distinct.setdefault(row, row)
    return findings


def no_image_reason(images: Collection[Image], device: Sm) -> str:
    older = [image for image in images if image.sm <= device]
    nearest = max(older) if older else min(images)
    return f"{nearest.reach_for(device)} (built for {', '.join(map(str, images))})"


def _read(data: Buffer, entries: Sequence[Entry], examine: Collection[str] | None) -> _Contents:
    """Lists the kernels of one image, and examines those in `examine`, or all if it is None."""
    image = entries[0].image
    contents = _Contents(label=str(image))
    for entry in entries:
        try:
            code = entry.open(data)
            cubin = code if isinstance(code, Cubin) else None
            for name in code.kernels:
                contents.kernels[name] = None
                if examine is None or name in examine:
                    shared = cubin.static_shared_bytes(name) if cubin else 0
                    body = code.body(name)
                    habits = code.habits(name) if body is Body.WORKS else Habits()
                    contents.kernels[name] = Compiled(body, shared, habits)
            contents.toolkit = cubin.toolkit if cubin else None
            floor = lowest_driver(entry, contents.toolkit)
        except FormatError as error:
            contents.error = f"the {image} image at {entry.offset:#x} cannot be read: {error}"
        else:
            contents.min_driver = max(contents.min_driver, floor)
            if image.ptx:
                contents.label = f"{image} (PTX {entry.version[0]}.{entry.version[1]})"
    return contents


def _settle_watchers(
    data: Buffer, images: Iterable[list[Entry]], contents: dict[Image, _Contents]
) -> None:
    """A kernel that only reads is a stub if it writes when compiled for another architecture."""
    watchers = {
        name
        for each in contents.values()
        for name, compiled in each.kernels.items()
        if compiled and compiled.body is Body.WATCHES
    }
    if not watchers:
        return
    writers = {
        name
        for entries in images
        for name, compiled in _read(data, entries, watchers).kernels.items()
        if compiled and compiled.body is Body.WORKS
    }
    for each in contents.values():
        for name in writers:
            if (compiled := each.kernels.get(name)) and compiled.body is Body.WATCHES:
                each.kernels[name] = compiled._replace(body=Body.CUT_SHORT)


def _suspects(chosen: Image, contents: dict[Image, _Contents]) -> dict[str, str]:
    """A bounds check traps in every image. A guard against older GPUs only in theirs."""
    newer = [each for image, each in contents.items() if image.sm > chosen.sm and not image.ptx]
    suspects = {}
    for name, compiled in contents[chosen].kernels.items():
        if compiled is None or (habits := compiled.habits) == Habits():
            continue
        later = (each.kernels.get(name) for each in newer)
        others = [each.habits for each in later if each and each.body is Body.WORKS]
        if habits.refuses:
            suspects[name] = (
                f"the {chosen} code can stop at a trap that blames the GPU, or at `assert(false)`"
            )
        elif habits.traps and not habits.reads and not any(each.traps for each in others):
            suspects[name] = f"the {chosen} code can trap, and reads no input"
        elif habits.traps and not all(each.traps for each in others):
            suspects[name] = f"the {chosen} code can trap, and that for later GPUs cannot"
        elif not habits.reads and others and all(each.reads for each in others):
            suspects[name] = f"the {chosen} code reads no input, and that for later GPUs does"
    return suspects


def _verdicts(
    names: list[str], contents: _Contents, image: Image, driver: int | None
) -> list[Judgement]:
    if contents.error:
        return [Judgement(Status.UNKNOWN, contents.error)] * len(names)
    floor = contents.min_driver
    newer = floor > NEWEST_KNOWN
    need = driver_text(floor)
    usable = Judgement(Status.NATIVE)
    if driver is not None and (driver < floor or newer):
        status = Status.MISSING if driver < floor else Status.UNKNOWN
        usable = Judgement(status, f"{contents.label} needs {need}, and the driver is {driver}")
    elif image.ptx:
        reason = f"{contents.label} is compiled on first use" + (f", by {need}" if floor else "")
        usable = Judgement(Status.PTX, reason)

    by_body = {
        body: Judgement(Status.STUB, f"the {image} code {body.value}") if body.is_stub else usable
        for body in Body
    }
    by_body[Body.UNDECODED] = Judgement(Status.UNKNOWN, f"the {image} code {Body.UNDECODED.value}")
    absent = Judgement(
        Status.MISSING, f"the driver takes the {image} image, which lacks the kernel"
    )
    return [
        by_body[compiled.body] if (compiled := contents.kernels.get(name)) else absent
        for name in names
    ]
