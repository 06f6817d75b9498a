"""The first error in a build's output, out of the pages that surround it."""

import re
from collections.abc import Sequence

_COMPILER_ERROR = re.compile(r"\b(error|fatal)\b( #[\w-]+)?\s*:|\bcatastrophic error\b", re.I)
_LINKER_ERROR = re.compile(
    r"undefined reference to|multiple definition of|ld\S*: cannot find|nvlink"
)
_CMAKE_ERROR = re.compile(r"^CMake Error\b.*\n(?:(?:[ \t].*)?\n)*", re.MULTILINE)
_EXCEPTION = re.compile(r"^(?:[\w.]+(?:Error|Exception|Exit|Unavailable)\b|error:).*", re.MULTILINE)
# gcc and nvcc print the line at fault, and a mark under it.
_EXCERPT = re.compile(r"\s+\S")
_MOST_LINES = 12


def without_colours(output: str) -> str:
    return re.sub(r"\x1b\[[\d;]*[mK]", "", output)


def blames_the_source(output: str) -> bool:
    return re.search(r"(:\d+|\(\d+\)|line \d+)[:;] (fatal )?error\b", output) is not None


def first_compiler_error(output: str) -> str:
    lines = output.strip().splitlines()
    for at, line in enumerate(lines):
        if _COMPILER_ERROR.search(line):
            excerpt = [each for each in lines[at + 1 : at + 3] if _EXCERPT.match(each)]
            return "\n".join([line, *excerpt])
    return "\n".join(lines[:_MOST_LINES])


def first_error(log: str, failed_compiles: Sequence[str]) -> str:
    if cmake := _CMAKE_ERROR.search(log):
        return "\n".join(list(filter(str.strip, cmake[0].splitlines()))[:_MOST_LINES])
    if failed_compiles:
        return first_compiler_error(failed_compiles[0])
    lines = log.strip().splitlines()
    # From a compiler that the project names itself.
    if at := [at for at, line in enumerate(lines) if blames_the_source(line)]:
        return first_compiler_error("\n".join(lines[at[0] :]))
    # A command line is echoed before it runs, and is no error.
    if linker := [line for line in lines if _LINKER_ERROR.search(line) and " -o " not in line]:
        return linker[0]
    if raised := _EXCEPTION.findall(log):
        return str(raised[-1])
    return "\n".join(lines[-_MOST_LINES:])
