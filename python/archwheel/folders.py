"""Folders that the user chose for archwheel to write to."""

import tempfile
from pathlib import Path

from archwheel.errors import InputError


def make_folder(folder: Path, setting: str) -> None:
    """`setting` is how the user chooses another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}); choose another folder with {setting}"
        ) from error
