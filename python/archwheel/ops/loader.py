"""Loads the compiled library once. A failure is kept, and becomes the cuda back end's reason."""

import ctypes
from dataclasses import replace
from functools import cache

import torch

from archwheel.errors import InputError
from archwheel.formats.manifest import LIBRARY_PATH, installed_manifest, installed_path
from archwheel.runtime.choice import Setup, library_rejection


@cache
def setup() -> Setup:
    """Starts no CUDA context, so the process may still fork."""
    found = Setup(None, str(torch.__version__), torch.version.cuda, _driver_cuda())
    try:
        found = replace(found, manifest=installed_manifest())
        if library_rejection(found) is None:
            torch.ops.load_library(str(installed_path(LIBRARY_PATH)))
    except (OSError, InputError) as error:
        # torch wraps the dynamic loader's message, which is the one that names the cause.
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        return replace(found, load_error=str(cause))
    return found


def _driver_cuda() -> tuple[int, int] | None:
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else (version.value // 1000, version.value % 1000 // 10)
