"""The one parser of arch lists. Each token is understood, or refused by name."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from archwheel.arch.cards import Card, cards_named, cards_with_word
from archwheel.arch.gpus import local_gpus
from archwheel.arch.image import Image
from archwheel.arch.sm import RENAMED, Sm, sm_table
from archwheel.arch.tokens import split_tokens, squeeze
from archwheel.errors import InputError

Toolkit = tuple[int, ...]

EXAMPLE = 'write a list such as "8.6;12.1", or native, or fat'
# Low enough to reach every GPU that fat has no cubin for, high enough for dependent launch.
FAT_PTX = Image(Sm(9, 0), ptx=True)

# Older than the SM table. Nothing is built for them, but other people's wheels are judged on them.
_RETIRED = {
    "Kepler": (30, 32, 35, 37),
    "Maxwell": (50, 52, 53),
    "Pascal": (60, 61, 62),
    "Volta": (70, 72),
}
_FIRST_TOOLKIT_WITH_FAMILIES = (12, 9)
_FAT_WORDS = ("fat", "all", "allmajor", "common")
_NATIVE_WORDS = ("native", "auto")
_NO_GPU_WORDS = ("cpu", "cpuonly", "nogpu", "nocuda", "off")
_ASK_THE_DRIVER = "nvidia-smi --query-gpu=compute_cap --format=csv"

_NUMBER = r"(?P<number>[0-9]{1,2}\.[0-9]|[0-9]{1,3})(?P<suffix>[af]?)"
_NUMERIC_TOKEN = re.compile(
    rf"(?:(?P<prefix>sm|compute)[_-]?)?{_NUMBER}(?:-(?P<kind>real|virtual))?"
)


@dataclass(frozen=True)
class ArchList:
    """What a user asked for."""

    targets: tuple[Sm, ...]  # the GPUs that must run native code, in ascending order
    images: tuple[Image, ...]  # as typed: cubins with their suffixes, then PTX
    fat: bool = False
    notes: tuple[str, ...] = ()  # each expansion, for the caller to print once
    cards: tuple[Card, ...] = field(default=(), compare=False)  # those that were named

    @property
    def machines(self) -> dict[Sm, str]:
        """For each target that was named by a card, that card; one tied to a CPU comes first."""
        return {card.sm: card.name for card in sorted(self.cards, key=lambda each: bool(each.cpu))}

    @property
    def cpus(self) -> dict[Sm, str]:
        return {card.sm: card.cpu for card in self.cards if card.cpu}

    @property
    def cubins(self) -> tuple[Image, ...]:
        return tuple(image for image in self.images if not image.ptx)

    @property
    def ptx(self) -> tuple[Image, ...]:
        return tuple(image for image in self.images if image.ptx)


def parse_arch_list(
    text: str | Sequence[str], *, origin: str = "--arch", toolkit: Toolkit | None = None
) -> ArchList:
    """Reads one list, or the lists of a repeated option. `origin` names it in errors.

    With `toolkit`, such as (13, 0), GPUs that this CUDA cannot compile for are refused.
    """
    whole = text if isinstance(text, str) else ";".join(text)
    tokens = list(dict.fromkeys(split_tokens(whole)))
    if not tokens:
        raise InputError(f"the arch list from {origin} is empty; {EXAMPLE}")

    reader = _TokenReader(toolkit)
    images: set[Image] = set()
    refusals = []
    for token in tokens:
        try:
            images.update(reader.read(token))
        except InputError as error:
            refusals.append(f"  {token!r}: {error}")
    if refusals:
        heading = f"cannot use the arch list {whole!r} from {origin}:"
        raise InputError("\n".join([heading, *refusals, f"Change {origin}: {EXAMPLE}."]))

    if all(image.ptx for image in images):
        cubins = {image._replace(ptx=False) for image in images}
        reader.notes.append(f"PTX alone names no GPU, so the list also gets {_join(cubins)}")
        images |= cubins
    reader.notes += (
        f"{image.reach}, so it serves no later GPU; add {image.sm}+PTX for those"
        for image in sorted(images)
        if image.ptx and image.suffix
    )
    return replace(arch_list_of(images, toolkit, reader.notes), cards=tuple(reader.cards))


def arch_list_of(
    images: Iterable[Image], toolkit: Toolkit | None = None, notes: Iterable[str] = ()
) -> ArchList:
    given = set(images)
    kept = without_shadowed(given)
    told = [*notes, *(f"{image}f replaces {image}" for image in sorted(given - set(kept)))]
    targets: set[Sm] = set()
    for cubin in (image for image in kept if not image.ptx):
        members = _family(cubin, toolkit) if cubin.suffix == "f" else [cubin.sm]
        targets.update(members)
        if len(members) > 1:
            told.append(f"{cubin.sm}f is a family: {_join(members)}")
    fat = set(kept) == {*map(Image, fat_sms(toolkit)), FAT_PTX}
    return ArchList(tuple(sorted(targets)), kept, fat, tuple(told))


def without_shadowed(images: Iterable[Image]) -> tuple[Image, ...]:
    """Sorts, and drops sm_120 beside sm_120f: they reach the same GPUs and nvcc refuses both."""
    given = set(images)
    kept = (
        image
        for image in given
        if image.ptx or image.suffix or image._replace(suffix="f") not in given
    )
    return tuple(sorted(kept, key=lambda image: (image.ptx, image)))


def fat_sms(toolkit: Toolkit | None = None) -> list[Sm]:
    return [sm for sm, info in sm_table().items() if info.fat and _compiles(sm, toolkit)]


def dotted(version: Toolkit) -> str:
    return ".".join(map(str, version))


def _join(items: Iterable[Sm] | Iterable[Image]) -> str:
    return ", ".join(str(item) for item in sorted(items))


def _compiles(sm: Sm, toolkit: Toolkit | None) -> bool:
    return toolkit is None or sm_table()[sm].toolkit <= toolkit


def _family(image: Image, toolkit: Toolkit | None) -> list[Sm]:
    return [sm for sm in sm_table() if image.runs_on(sm) and _compiles(sm, toolkit)]


def _generations() -> dict[str, list[Sm]]:
    names = {squeeze(name): list(map(Sm.from_number, each)) for name, each in _RETIRED.items()}
    for sm, info in sm_table().items():
        if not info.jetson:
            names.setdefault(squeeze(info.name), []).append(sm)
    return names


class _TokenReader:
    def __init__(self, toolkit: Toolkit | None) -> None:
        self.toolkit = toolkit
        self.notes: list[str] = []
        self.cards: list[Card] = []

    def read(self, token: str) -> list[Image]:
        body = token.lower().removesuffix("+ptx")
        if match := _NUMERIC_TOKEN.fullmatch(body):
            images = [self._numeric(match)]
        else:
            images = self._named(token, body)
        if body != token.lower() and not any(image.ptx for image in images):
            images.append(max(images)._replace(ptx=True))
        return images

    def _numeric(self, match: re.Match[str]) -> Image:
        number = match["number"]
        if "." not in number and int(number) < min(_RETIRED["Kepler"]):
            raise InputError(f"the minor number is missing; write {number}.0, in quotes in YAML")
        sm = Sm.from_dotted(number) if "." in number else Sm.from_number(int(number))
        self._check_sm(sm)
        self._check_suffix(sm, match["suffix"])
        return Image(
            sm, match["suffix"], "compute" in match.groups() or "virtual" in match.groups()
        )

    def _named(self, token: str, body: str) -> list[Image]:
        name = squeeze(body)
        if name in _FAT_WORDS:
            sms = fat_sms(self.toolkit)
            self.notes.append(f"{token} is {_join(sms)}, and PTX for later GPUs")
            self._note_left_out(token, set(fat_sms()) - set(sms))
            return [*map(Image, sms), FAT_PTX]
        if name in _NATIVE_WORDS:
            return self._native(token)
        members = _generations().get(name) or [self._card(token[: len(body)]).sm]
        sms = [sm for sm in members if sm in sm_table() and _compiles(sm, self.toolkit)] or members
        for sm in sms:
            self._check_sm(sm)
        self.notes.append(f"{token} is {_join(sms)}")
        self._note_left_out(token, set(members) - set(sms))
        return list(map(Image, sms))

    def _card(self, text: str) -> Card:
        cards = cards_named(text) or cards_with_word(text)
        if not cards:
            raise InputError(_suggestion(squeeze(text)))
        if len({card.sm for card in cards}) > 1:
            one_each = {card.sm: card for card in cards}.values()
            names = ", ".join(f"{card.name} ({card.sm})" for card in one_each)
            raise InputError(f"that is part of several names, such as {names}; write one in full")
        if not cards_named(text):
            raise InputError(f"that is only part of a name, such as {cards[0].name}")
        # Reports call it what the user did, where that says more: "RTX 5070 Ti".
        says_more = squeeze(text) not in squeeze(cards[0].name)
        self.cards.append(cards[0]._replace(name=text.replace("-", " ")) if says_more else cards[0])
        return cards[0]

    def _native(self, token: str) -> list[Image]:
        found = local_gpus()
        if not found.gpus:
            raise InputError(f"there is no GPU to ask: {found.absent_because}")
        if self.toolkit is not None:
            for sm in found.sms:
                self._check_sm(sm)
        cards = dict.fromkeys(f"{gpu.sm} ({gpu.name})" for gpu in found.gpus)
        self.notes += [f"{token} is {', '.join(cards)}", *found.notes]
        return list(map(Image, found.sms))

    def _note_left_out(self, token: str, sms: set[Sm]) -> None:
        if sms and self.toolkit is not None:
            self.notes.append(
                f"{token} leaves out {_join(sms)}, unknown to CUDA {dotted(self.toolkit)}"
            )

    def _check_sm(self, sm: Sm) -> None:
        table = sm_table()
        if sm in table:
            if self.toolkit is not None and not _compiles(sm, self.toolkit):
                raise InputError(
                    f"SM {sm} needs CUDA {dotted(table[sm].toolkit)} or later and this build uses "
                    f"CUDA {dotted(self.toolkit)}; choose a newer --stack or --toolkit"
                )
        elif any(sm.number in numbers for numbers in _RETIRED.values()):
            if self.toolkit is not None:
                raise InputError(f"SM {sm} is older than {min(table)}, the oldest that is built")
        elif sm in RENAMED:
            raise InputError(f"SM {sm} was renamed {RENAMED[sm]} in CUDA 13")
        else:
            like_a_toolkit = sm.major in range(11, 15)
            doubt = f"{sm} looks like a CUDA version, not a GPU" if like_a_toolkit else "unknown SM"
            raise InputError(f"{doubt}; the SMs are {_join(table)}")

    def _check_suffix(self, sm: Sm, suffix: str) -> None:
        info = sm_table().get(sm)
        if suffix and not (info and (info.specific if suffix == "a" else info.family)):
            raise InputError(f"SM {sm} has no `{suffix}` images; write {sm}")
        if suffix == "f" and self.toolkit and self.toolkit < _FIRST_TOOLKIT_WITH_FAMILIES:
            raise InputError(
                f"`f` images need CUDA {dotted(_FIRST_TOOLKIT_WITH_FAMILIES)} or later and this "
                f"build uses CUDA {dotted(self.toolkit)}; write {sm}"
            )


def _suggestion(name: str) -> str:
    number = re.match(r"(?:sm|compute)?([0-9]{1,2}\.[0-9]|[0-9]{1,3}(?![0-9]))\.?([af]?)", name)
    if name in _NO_GPU_WORDS:
        return "names no GPU; for a build with no kernels, did you mean none?"
    if number and not name.endswith(("m", "mx")):  # a laptop's card, such as 920M
        guesses = [number[1] + number[2]]
    elif any(map(str.isdigit, name)):
        # The nearest name would be another card, and of another generation as likely as not.
        return f"not an SM or a known card; `{_ASK_THE_DRIVER}` prints a GPU's SM"
    else:
        words = [*_FAT_WORDS, *_NATIVE_WORDS, *_generations()]
        guesses = difflib.get_close_matches(name, words, n=1, cutoff=0.75)
    return "not an SM, a generation or a card" + "".join(f"; did you mean {g}?" for g in guesses)
