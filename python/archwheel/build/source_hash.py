"""A hash of all that an op's device code is compiled from: while it holds, so do the images."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from archwheel.build.source import SourceTree
from archwheel.project.stacks import Stack
from archwheel.project.table import Op

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# Literals are matched first, so that a comment's marker inside one is left alone.
_STRING = rb'"(?:\\.|[^"\\\n])*"'
_CPP_COMMENT = re.compile(
    rb'(R"(\w*)\(.*?\)\2"|%s|\'\\?.\')|//[^\n]*|/\*.*?\*/' % _STRING, re.DOTALL
)
_SCRIPT_COMMENT = re.compile(rb"(%s)|(?<!\S)#[^\n]*" % _STRING)


def source_hash(source: SourceTree, op: Op, stack: Stack, options: Iterable[object] = ()) -> str:
    """Variants share it, since one may call another. Comments and layout do not count.

    `options` are those of the build that change the code, such as extra flags.
    """
    scripts = [source.root / "CMakeLists.txt", *sorted(source.root.glob("cmake/*"))]
    texts = [_code(path, _SCRIPT_COMMENT) for path in scripts]
    pending = [source.csrc / name for name in op.all_sources if name.endswith(".cu")]
    seen = set()
    while pending:
        path = pending.pop().resolve()
        if path not in seen and path.is_file():
            seen.add(path)
            texts.append(text := _code(path, _CPP_COMMENT))
            for include in map(bytes.decode, _INCLUDE.findall(text)):
                pending += [source.csrc / include, path.parent / include]
    facts = (texts, stack.pypi, stack.conda, list(options))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _code(path: Path, comment: re.Pattern[bytes]) -> bytes:
    text = comment.sub(lambda match: match[1] or b" ", path.read_bytes())
    return b"\n".join(b" ".join(words) for line in text.splitlines() if (words := line.split()))
