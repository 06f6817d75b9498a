"""Stand-ins for functions whose sources a wheel leaves out, so that one binding file serves all."""

import re
from collections.abc import Iterable, Sequence

from archwheel.verify.names import short_name

_BRACKET = re.compile(r"[()]")
# What follows the parameters of a definition. A call ends in a semicolon or a bracket first.
_BODY = re.compile(r"[^;()]*\{")
# Reached only by host code that picks a variant for the wrong GPU, or with no loader in place.
_HEAD = """\
#include <stdexcept>
#include <string>

[[noreturn]] static void refuse(const char* function) {
  throw std::runtime_error(std::string(function) +
                           " was not compiled into this wheel; install one for this GPU");
}
"""


def defined_in(symbols: Iterable[str], texts: Sequence[str]) -> list[str]:
    """Those of the undefined symbols whose function has a body in one of these sources."""

    def is_defined(symbol: str) -> bool:
        *scopes, name = _qualified_name(symbol).split("::")
        in_scope = (text for text in texts if all(scope in text for scope in scopes))
        return any(_defines(text, name) for text in in_scope)

    return sorted(filter(is_defined, symbols))


def _qualified_name(symbol: str) -> str:
    """Without a template's result type and arguments, and without parameters."""
    return re.split(r"[<\[]", short_name(symbol))[0].split()[-1]


def _defines(text: str, name: str) -> bool:
    for start in re.finditer(rf"\b{re.escape(name)}\s*(<[^;{{}}]*?>)?\s*\(", text):
        depth = 1
        for bracket in _BRACKET.finditer(text, start.end()):
            depth += 1 if bracket[0] == "(" else -1
            if depth == 0:
                if _BODY.match(text, bracket.end()):
                    return True
                break
    return False


def stand_ins(symbols: Sequence[str]) -> str:
    functions = (
        f'void left_out_{number}() asm("{symbol}");\n'
        f'void left_out_{number}() {{ refuse("{_qualified_name(symbol)}"); }}\n'
        for number, symbol in enumerate(symbols)
    )
    return "".join([_HEAD, *functions]) if symbols else ""
