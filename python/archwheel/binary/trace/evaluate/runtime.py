"""Models of the C and C++ runtime functions that start-up code builds its arguments with."""

import re

from archwheel.binary.trace.evaluate.evaluator import CallSite, Model
from archwheel.binary.trace.evaluate.memory import Memory, Value

_LONGEST_COPY = 1 << 14
_STRING = "_ZNK?St7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
# The string of the old C++ ABI is one pointer. Both kinds start with the address of their text.
_OLD_STRING, _OLD_HEADER = "_ZNK?Ss", 24


class Runtime:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        models: dict[str, Model] = {
            "_Zn[wa]m(?!Pv)|malloc$": lambda call: memory.allocate(call.arguments[0]),
            "_Zd[la]Pv|free$|__cxa_atexit$|_ZNSaIcE": lambda _: 0,
            # Nothing reads what a destructor leaves.
            r"_ZN\w+D[012]Ev$": lambda _: None,
            "__cxa_guard_acquire$": lambda _: 1,
            "__cxa_guard_release$": lambda call: self._set(call, 0, 1, size=1),
            "strlen$": lambda call: self._length(call.arguments[0]),
            f"(__)?mem(cpy|move)|{_STRING}7_S_copyE": lambda call: self._copy(*call.arguments[:3]),
            "_ZSt29_Rb_tree_insert_and_rebalance": self._insert_in_tree,
            f"({_STRING}|{_OLD_STRING})C[12](I\\w+E)?EPKcRK": self._string_from_text,
            f"({_STRING}|{_OLD_STRING})C[12]E(RK|O)S(4_|s)$": self._string_from_string,
            f"({_STRING}|{_OLD_STRING})(5c_str|4data|7_M_data)Ev": self._string_text,
            f"({_STRING}|{_OLD_STRING})(4size|6length)Ev": self._string_length,
            f"{_STRING}9_M_createE|{_OLD_STRING}4_Rep9_S_createE": lambda _: memory.allocate(0),
            f"{_STRING}13_M_local_dataEv": lambda call: _plus(call.arguments[0], 16),
            f"({_STRING}|{_OLD_STRING})(7_M_dataEPc|12_Alloc_hiderC)": self._set_string_text,
            f"{_STRING}13_M_set_lengthEm": self._set_string_length,
            f"{_STRING}11_M_capacityEm": lambda _: None,
            f"({_STRING}|{_OLD_STRING})13_S_copy_charsE": self._copy_range,
            f"{_OLD_STRING}4_Rep10_M_refdataEv": lambda call: _plus(call.arguments[0], _OLD_HEADER),
            f"{_OLD_STRING}4_Rep26_M_set_length_and_sharableEm": self._end_old_string,
        }
        self._models = list(models.values())
        self._names = re.compile("|".join(f"(?P<m{n}>{each})" for n, each in enumerate(models)))

    def model_for(self, name: str) -> Model | None:
        match = self._names.match(name)
        return self._models[int(match.lastgroup[1:])] if match and match.lastgroup else None

    def _set(self, call: CallSite, offset: int, value: Value, size: int = 8) -> Value:
        self._memory.store(_plus(call.arguments[0], offset), value, size)
        return None

    def _length(self, address: Value) -> Value:
        text = self._memory.text(address)
        return None if text is None else len(text.encode())

    def _copy(self, to: Value, source: Value, size: Value) -> Value:
        if size is None or size > _LONGEST_COPY:
            self._memory.store(to, None)
            return to
        whole = size - size % 8
        parts = [(at, 8) for at in range(0, whole, 8)] + [(at, 1) for at in range(whole, size)]
        values = [self._memory.load(_plus(source, at), width) for at, width in parts]
        for (at, width), value in zip(parts, values, strict=True):
            self._memory.store(_plus(to, at), value, width)
        return to

    def _copy_range(self, call: CallSite) -> Value:
        to, first, last = call.arguments[:3]
        return self._copy(to, first, None if first is None else _plus(last, -first))

    def _insert_in_tree(self, call: CallSite) -> Value:
        """A std::map's header leads to each of its nodes; their order does not matter here."""
        _, node, _, header = call.arguments[:4]
        if node is not None and header is not None:
            self._memory.stored.update((header + link, node) for link in (8, 16, 24))
        return None

    def _string_from_text(self, call: CallSite) -> Value:
        return self._make_string(call, call.arguments[1])

    def _string_from_string(self, call: CallSite) -> Value:
        return self._make_string(call, self._memory.load(call.arguments[1]))

    def _make_string(self, call: CallSite, text: Value) -> Value:
        length = self._length(text)
        copy = self._copy(self._memory.allocate(0), text, _plus(length, 1))
        self._set(call, 0, copy)
        return self._set(call, 8, length) if re.match(_STRING, call.name) else None

    def _string_text(self, call: CallSite) -> Value:
        return self._memory.load(call.arguments[0])

    def _string_length(self, call: CallSite) -> Value:
        return self._length(self._string_text(call))

    def _set_string_text(self, call: CallSite) -> Value:
        return self._set(call, 0, call.arguments[1])

    def _set_string_length(self, call: CallSite) -> Value:
        length = call.arguments[1]
        if length is not None:
            self._memory.store(_plus(self._string_text(call), length), 0, 1)
        return self._set(call, 8, length)

    def _end_old_string(self, call: CallSite) -> Value:
        length = call.arguments[1]
        return None if length is None else self._set(call, _OLD_HEADER + length, 0, size=1)


def _plus(address: Value, offset: int) -> Value:
    return None if address is None else address + offset
