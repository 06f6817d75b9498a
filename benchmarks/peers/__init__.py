"""Adapters that run other projects' kernels on the benchmark's cases."""

from pathlib import Path
from typing import NamedTuple

DEFAULT_FOLDER = Path("build/peers")


class XqaBuild(NamedTuple):
    """XQA is compiled for each combination of these."""

    page_size: int = 16
    windowed: bool = False
    drafts: bool = False
    fp8: bool = False

    @property
    def library(self) -> str:
        options = (f"_{option}" for option in self._fields[1:] if getattr(self, option))
        return f"xqa_{self.page_size}{''.join(options)}.so"
