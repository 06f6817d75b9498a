"""Adapters that run other projects' kernels on the benchmark's cases."""

from pathlib import Path

DEFAULT_FOLDER = Path("build/peers")


def xqa_library_name(page_size: int, windowed: bool) -> str:
    return f"xqa_{page_size}{'_windowed' if windowed else ''}.so"
