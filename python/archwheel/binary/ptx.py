"""PTX: text that the driver compiles on first use. One wheel can hold a gigabyte of it."""

import re
from collections.abc import Iterator, KeysView
from functools import cached_property

from archwheel.binary.body import DIAGNOSTIC_FUNCTIONS, Body, Habits, idle_body
from archwheel.binary.buffer import FormatError

_NAME = rb"[A-Za-z_$%][\w$]*"
_HEADER = re.compile(rb"^[ \t]*\.version[ \t]+\d+\.\d+", re.MULTILINE)
_ENTRY = re.compile(rb"\.entry\s+(" + _NAME + rb")")
_FUNCTION = re.compile(rb"\.func\s+(?:\.attribute\S*\s+)?(?:\([^()]{0,999}\)\s*)?(" + _NAME + b")")
_BODY_OR_END = re.compile(rb"[{;]")
_COMMENT = re.compile(rb"//[^\n]*")
_INSTRUCTION_START = rb"(?<![\w.$%:])"
# %SP is the thread's own stack, where printf's arguments go.
_ACCESS = re.compile(
    _INSTRUCTION_START
    + rb"(st|atom|red|sust|sured|ld|ldu|multimem|wmma|cp|tensormap|prefetch|prefetchu|discard)"
    + rb"(\.[\w.:]*+)(?![^;\[]{0,200}\[%SP)"
)
_ON_CHIP = re.compile(rb"\.(?:param|local|shared|const)")
_CALL = re.compile(_INSTRUCTION_START + rb"call(?:\.uni)?\s*(?:\([^()]{0,999}\)\s*,\s*)?([\w$%]+)")
_TRAP = re.compile(_INSTRUCTION_START + rb"(?:trap|brkpt)\s*;")
_INLINE_BREAKPOINT = re.compile(rb"\nbrkpt;\s*+(?!bra|ret|exit|[\w$]+:)")
_TENSOR_CORE = re.compile(rb"mma[._]")
_WAITS = re.compile(rb"nanosleep|%clock|%globaltimer")
_LABEL = re.compile(rb"(?<![\w$.:])([\w$]++):(?!:)")
_BRANCH = re.compile(_INSTRUCTION_START + rb"bra(?:\.uni)?\s+([\w$]+)")
_ENDS_THREAD = re.compile(_INSTRUCTION_START + rb"(?:trap|brkpt|ret|exit)\s*$")
_TRAP_WORDS = (b"trap;", b"brkpt;", b"__assertfail")
_READS_TEXTURE = re.compile(_INSTRUCTION_START + rb"(?:tex|tld4|suld)\.")
_STRING_NAME = re.compile(rb"\$str[\w$]*")
_STRING = re.compile(rb"(\$str[\w$]{0,40})\[\d{1,3}\] = \{([\d, ]{1,2000})\}")
_NUMBER = re.compile(rb"\d{1,3}")
_REFUSAL = re.compile(
    rb"^(?:false|0)\0?$|\b(?:gpu|arch|architecture|sm_?\d+|compute capability)\b", re.IGNORECASE
)
# A guard against the wrong architecture stands at the start of its kernel.
_OPENING_BYTES = 4096
_MAX_CALL_DEPTH = 4
_LONGEST_LINE = 200


class Ptx:
    def __init__(self, text: bytes) -> None:
        if not _HEADER.search(text, 0, 1 << 16):
            raise FormatError("it is not PTX")
        self._text = text
        found = sorted([*self._find(b".entry", _ENTRY), *self._find(b".func", _FUNCTION)])
        ends = [*(start for start, _, _ in found[1:]), len(text)]
        self._kernels: dict[str, tuple[int, int]] = {}
        self._functions: dict[str, tuple[int, int]] = {}
        self._function_bodies: dict[str, Body] = {}
        self._prints = any(name == "vprintf" for _, name, _ in found)
        self._asserts = any(name == "__assertfail" for _, name, _ in found)
        for (start, name, is_kernel), end in zip(found, ends, strict=False):
            opening = _BODY_OR_END.search(text, start, end)
            if opening and opening[0] == b"{":
                (self._kernels if is_kernel else self._functions)[name] = opening.end(), end

    @property
    def kernels(self) -> KeysView[str]:
        return self._kernels.keys()

    def body(self, kernel: str) -> Body:
        return self._classify(*self._kernels[kernel], depth=0)

    def habits(self, kernel: str) -> Habits:
        text, (start, end) = self._text, self._kernels[kernel]
        reads = text.find(b"ld.global", start, end) >= 0 or self._reads(text[start:end])
        # Searching every kernel for a trap that has no message would double the time.
        may_trap = self._prints or self._asserts or not reads
        traps = may_trap and any(text.find(word, start, end) >= 0 for word in _TRAP_WORDS)
        named = _STRING_NAME.findall(text, start, end) if traps else ()
        return Habits(reads, traps, refuses=any(name in self._refusals for name in named))

    def _reads(self, code: bytes) -> bool:
        code = _COMMENT.sub(b"", code)
        return (
            any(
                instruction != b"st" and _effect(instruction, modifiers) is not Body.EMPTY
                for instruction, modifiers in set(_ACCESS.findall(code))
            )
            or not {name.decode() for name in _CALL.findall(code)} <= DIAGNOSTIC_FUNCTIONS
            or bool(_READS_TEXTURE.search(code))
        )

    @cached_property
    def _refusals(self) -> set[bytes]:
        """The names of the strings that a guard against an older GPU would print."""
        return {
            name
            for name, numbers in _STRING.findall(self._text, 0, min(self._kernels.values())[0])
            if _REFUSAL.search(bytes(int(each) % 256 for each in _NUMBER.findall(numbers)))
        }

    def _find(self, word: bytes, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, str, bool]]:
        # `find` skips through the text many times faster than a pattern does.
        at = -1
        while (at := self._text.find(word, at + 1)) >= 0:
            if match := pattern.match(self._text, at):
                yield at, match[1].decode(), pattern is _ENTRY

    def _classify(self, start: int, end: int, depth: int) -> Body:
        text = self._text
        if self._stores(start, end):
            opening = text[start : min(start + _OPENING_BYTES, end)]
            if any(word in opening for word in _TRAP_WORDS) and _ends_before_its_work(opening):
                return idle_body(watches=False, prints=b"vprintf" in opening, traps=True)
            if not self._prints or text.find(b"brkpt", start, end) < 0:
                return Body.WORKS
        code = _COMMENT.sub(b"", text[start:end])
        called = {name.decode() for name in _CALL.findall(code)}
        gutted = "vprintf" in called and len(_INLINE_BREAKPOINT.findall(code)) > 1
        if gutted and not _TENSOR_CORE.search(code):
            return Body.GUTTED
        effects = {_effect(*access) for access in set(_ACCESS.findall(code))}
        effects |= {self._called_body(name, depth) for name in called - DIAGNOSTIC_FUNCTIONS}
        if Body.WORKS in effects:
            return Body.WORKS
        return idle_body(
            watches=Body.WATCHES in effects or bool(_WAITS.search(code)),
            prints="vprintf" in called or Body.PRINTF in effects,
            traps="__assertfail" in called or Body.TRAP in effects or bool(_TRAP.search(code)),
        )

    def _stores(self, start: int, end: int) -> bool:
        """The shortcut that settles nearly every kernel: results are stored near its end."""
        text = self._text
        while (end := text.rfind(b"st.", start, end)) >= 0:
            access = _ACCESS.match(text, end)
            if access and _effect(*access.groups()) is Body.WORKS:
                return b"//" not in text[max(start, end - _LONGEST_LINE) : end].rpartition(b"\n")[2]
        return False

    def _called_body(self, name: str, depth: int) -> Body:
        if name not in self._functions or depth == _MAX_CALL_DEPTH:
            return Body.WORKS
        if name not in self._function_bodies:
            body = self._classify(*self._functions[name], depth + 1)
            self._function_bodies[name] = Body.WORKS if body is Body.GUTTED else body
        return self._function_bodies[name]


def _ends_before_its_work(opening: bytes) -> bool:
    """Whether every path ends before any write. Compilers keep the code after a trap."""
    falls_through = True
    labels_ahead: set[bytes] = set()
    for statement in _COMMENT.sub(b"", opening).split(b";")[:-1]:
        for label in labels_ahead.intersection(_LABEL.findall(statement)):
            labels_ahead.remove(label)
            falls_through = True
        if not falls_through:
            continue
        called = {name.decode() for name in _CALL.findall(statement)}
        if branch := _BRANCH.search(statement):
            labels_ahead.add(branch[1])
        elif "__assertfail" in called or _ENDS_THREAD.search(statement):
            falls_through = b"@" in statement
        elif (
            called - DIAGNOSTIC_FUNCTIONS
            or b"brx." in statement
            or any(_effect(*access) is Body.WORKS for access in _ACCESS.findall(statement))
        ):
            return False
        if not falls_through and not labels_ahead:
            return True
    return False


def _effect(instruction: bytes, modifiers: bytes) -> Body:
    """What one memory instruction alone would make of a kernel."""
    if instruction == b"cp":
        # The destination is named first.
        if b".global.shared" in modifiers:
            return Body.WORKS
        return Body.WATCHES if b".global" in modifiers else Body.EMPTY
    if _ON_CHIP.search(modifiers) and b".global" not in modifiers:
        return Body.EMPTY
    if instruction in (b"ld", b"ldu", b"prefetch", b"prefetchu", b"discard"):
        return Body.WATCHES
    if instruction in (b"wmma", b"multimem") and not modifiers.startswith((b".st", b".red")):
        return Body.WATCHES
    return Body.WORKS
