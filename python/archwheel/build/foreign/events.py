"""What the processes inside a project's build tell the archwheel that started it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

Kind = Literal["note", "cuda", "host", "failed"]


class Event(NamedTuple):
    kind: Kind
    text: str  # a note's words, the source that was compiled, or a failed compiler's output


def send(journal: str | Path, kind: Kind, text: str) -> None:
    """One write to a file in append mode, so that processes do not mix their lines."""
    with Path(journal).open("ab", buffering=0) as file:
        file.write(json.dumps([kind, text]).encode() + b"\n")


def receive(journal: TextIO) -> Iterator[Event]:
    """Those that have been written whole since the last call."""
    start = journal.tell()
    while (line := journal.readline()).endswith("\n"):
        yield Event(*json.loads(line))
        start = journal.tell()
    journal.seek(start)
