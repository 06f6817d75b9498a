"""Loads a package's compiled library, and names devices. Needs torch and the standard library."""

import ctypes
import os
from dataclasses import replace
from pathlib import Path

import torch

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, library_path, manifest_path
from archwheel.runtime.decision import Installation, library_refusal

STRICT_VARIABLE = "ARCHWHEEL_STRICT"

_OFF = ("", "0", "false", "no", "off")
_sms: dict[torch.device, Sm] = {}


def load(package_folder: Path) -> Installation:
    """A failure is kept, as the reason of every op. No CUDA context starts, so forking is safe."""
    found = Installation(None, str(torch.__version__), torch.version.cuda, _driver_cuda())
    site, package = package_folder.parent, package_folder.name
    path = site / manifest_path(package)
    try:
        if path.exists():
            found = replace(found, manifest=Manifest.from_json(path.read_bytes(), str(path)))
        if library_refusal(found) is None:
            torch.ops.load_library(str(site / library_path(package)))
    except (OSError, InputError) as error:
        # torch wraps the dynamic loader's message, which is the one that names the cause.
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        return replace(found, load_error=str(cause))
    return found


def find_device(device: torch.device | str | int | None) -> tuple[torch.device, Sm | None]:
    """By default the current GPU, or the CPU where there is none."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        place = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        _sms.pop(place, None)  # Only a call is in such a hurry that it cannot ask torch.
        return place, device_sm(place)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"`device` {device!r} cannot be used: {error}") from error


def device_sm(device: torch.device) -> Sm | None:
    sm = _sms.get(device)
    if sm is None and device.type == "cuda" and not torch.version.hip:
        sm = Sm(*torch.cuda.get_device_capability(device))
        if device.index is not None:
            _sms[device] = sm
    return sm


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in _OFF


def _driver_cuda() -> tuple[int, int] | None:
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else (version.value // 1000, version.value % 1000 // 10)
