"""Names that come from a wheel, made fit to show."""

import re
from functools import lru_cache

from archwheel.verify.demangler import Demangler

# The demangler recurses, and a name's length bounds how deep.
_LONGEST_DEMANGLED = 16_384
_STATIC_PREFIX = re.compile(r"^__nv_static_\d+__\w+?_(?=_Z)")
_ANONYMOUS = "(anonymous namespace)::"
_WRAPPERS = re.compile(r"cutlass\w*::(?:device_kernel|Kernel2?)<")
_SITE_FOLDER = re.compile(r"^.*\b(?:site|dist)-packages/")
_MANGLED = re.compile(r"\b_Z\w+")

_demangler = Demangler()


def printable(text: str) -> str:
    """Spells out what a terminal would obey or hide: escapes, line breaks, direction marks."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@lru_cache(maxsize=256)
def demangle(name: str) -> str:
    mangled = _STATIC_PREFIX.sub("", name[:_LONGEST_DEMANGLED])
    is_plain = mangled.isascii() and mangled.isprintable()
    if not mangled.startswith("_Z") or not is_plain or len(name) > _LONGEST_DEMANGLED:
        return name
    return _demangler.demangle(mangled) or name


def with_short_names(text: str) -> str:
    return _MANGLED.sub(lambda match: short_name(match[0]), text)


def short_name(name: str) -> str:
    """A kernel without its parameters and template arguments, which run to thousands of bytes."""
    full = demangle(name)
    if full == name:
        return name
    full = full.removeprefix("void ").replace(_ANONYMOUS, "")
    # CUTLASS launches everything through one template, so its argument is what tells them apart.
    wrapper = _WRAPPERS.match(full)
    start = wrapper.end() if wrapper else 0
    stop = re.compile(r"[<(>]|$").search(full, start)
    assert stop is not None
    return full[: stop.start()] + ("<...>" if stop[0] == "<" else "") + (">" if wrapper else "")


def inside_site(path: str) -> str:
    """As a wheel would name it."""
    return _SITE_FOLDER.sub("", path)
