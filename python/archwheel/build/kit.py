"""What other projects are made with: the CMake files, the optional header and the example."""

from pathlib import Path


def checkout() -> Path | None:
    """The source tree that this archwheel runs from, unless it is installed."""
    root = Path(__file__).resolve().parents[3]
    return root if (root / "python/archwheel").is_dir() else None


def kit_folder() -> Path:
    """A wheel of archwheel has them in one folder, laid out as at the top of a checkout."""
    return checkout() or Path(__file__).parents[1] / "_kit"
