"""Names that come from a wheel, made fit to show."""

import re

import pycxxfilt

# The demangler recurses, and a name's length bounds how deep.
_LONGEST_DEMANGLED = 16_384
_STATIC_PREFIX = re.compile(r"^__nv_static_\d+__\w+?_(?=_Z)")
_ANONYMOUS = "(anonymous namespace)::"
_WRAPPERS = re.compile(r"cutlass\w*::(?:device_kernel|Kernel2?)<")


def printable(text: str) -> str:
    """Spells out what a terminal would obey or hide: escapes, line breaks, direction marks."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def demangle(name: str) -> str:
    mangled = _STATIC_PREFIX.sub("", name[:_LONGEST_DEMANGLED])
    if not mangled.startswith("_Z") or not mangled.isascii() or len(name) > _LONGEST_DEMANGLED:
        return name
    try:
        return pycxxfilt.demangle(mangled) or name
    except ValueError:
        return name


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
