"""This machine's GPUs and driver, read through NVML without starting CUDA."""

import ctypes
import os
from dataclasses import dataclass
from typing import Any

from archwheel.arch.sm import Sm

NVML_LIBRARY = "libnvidia-ml.so.1"
_TEXT_BYTES = 96


@dataclass(frozen=True)
class Gpu:
    index: int  # as nvidia-smi numbers it
    name: str
    uuid: str
    sm: Sm


@dataclass(frozen=True)
class LocalGpus:
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None  # such as "580.65.06"
    driver_cuda: tuple[int, int] | None = None  # the newest CUDA that the driver knows
    absent_because: str | None = None  # set exactly when `gpus` is empty
    notes: tuple[str, ...] = ()

    @property
    def sms(self) -> tuple[Sm, ...]:
        return tuple(sorted({gpu.sm for gpu in self.gpus}))

    @property
    def driver_major(self) -> int | None:
        return None if self.driver is None else int(self.driver.split(".")[0])


class _NvmlError(Exception):
    pass


class _Nvml:
    def __init__(self) -> None:
        self._library = ctypes.CDLL(NVML_LIBRARY)

    def call(self, function: str, *arguments: Any) -> None:
        if not hasattr(self._library, function):
            raise _NvmlError(f"the driver has no {function}")
        if status := getattr(self._library, function)(*arguments):
            self._library.nvmlErrorString.restype = ctypes.c_char_p
            raise _NvmlError(self._library.nvmlErrorString(status).decode(errors="replace"))

    def text(self, function: str, *arguments: Any) -> str:
        buffer = ctypes.create_string_buffer(_TEXT_BYTES)
        self.call(function, *arguments, buffer, _TEXT_BYTES)
        return buffer.value.decode(errors="replace")

    def number(self, function: str) -> int:
        value = ctypes.c_int()
        self.call(function, ctypes.byref(value))
        return value.value

    def handle(self, function: str, key: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(function, key, ctypes.byref(handle))
        return handle

    def gpu(self, index: int) -> Gpu:
        handle = self.handle("nvmlDeviceGetHandleByIndex_v2", index)
        major, minor = ctypes.c_int(), ctypes.c_int()
        self.call("nvmlDeviceGetCudaComputeCapability", handle, *map(ctypes.byref, (major, minor)))
        name, uuid = (self.text(f"nvmlDeviceGet{what}", handle) for what in ("Name", "UUID"))
        return Gpu(index, name, uuid, Sm(major.value, minor.value))

    def parent_uuid(self, partition: str) -> str:
        """The GPU that a MIG partition is cut from."""
        if partition.startswith("MIG-GPU-"):
            return partition.removeprefix("MIG-").split("/")[0]
        handle = self.handle("nvmlDeviceGetHandleByUUID", os.fsencode(partition))
        parent = self.handle("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", handle)
        return self.text("nvmlDeviceGetUUID", parent)


def local_gpus(*, all_gpus: bool = False) -> LocalGpus:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves visible, or all. No driver is not an error."""
    try:
        nvml = _Nvml()
    except OSError:
        return LocalGpus(absent_because="no NVIDIA driver is installed")
    try:
        nvml.call("nvmlInit_v2")
        try:
            return _survey(nvml, None if all_gpus else os.environ.get("CUDA_VISIBLE_DEVICES"))
        finally:
            nvml.call("nvmlShutdown")
    except _NvmlError as error:
        return LocalGpus(absent_because=f"the NVIDIA driver does not answer ({error})")


def _survey(nvml: _Nvml, setting: str | None) -> LocalGpus:
    present, notes = [], []
    for index in range(nvml.number("nvmlDeviceGetCount_v2")):
        try:
            present.append(nvml.gpu(index))
        except _NvmlError as error:
            notes.append(f"GPU {index} cannot be read ({error}) and is left out")

    visible = present if setting is None else _select(nvml, present, setting)
    if (
        setting is not None
        and setting.strip()[:1].isdigit()
        and 0 < len(visible) < len(present)
        and len({gpu.sm for gpu in present}) > 1
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    ):
        notes.append(
            "CUDA_VISIBLE_DEVICES is read in nvidia-smi's order, and CUDA may number unlike GPUs "
            "differently; set CUDA_DEVICE_ORDER=PCI_BUS_ID to make them agree"
        )

    absent_because = None
    if not present:
        absent_because = "the NVIDIA driver reports no usable GPU"
    elif not visible:
        absent_because = f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU"
    cuda = nvml.number("nvmlSystemGetCudaDriverVersion_v2")
    return LocalGpus(
        gpus=tuple(visible),
        driver=nvml.text("nvmlSystemGetDriverVersion"),
        driver_cuda=(cuda // 1000, cuda % 1000 // 10),
        absent_because=absent_because,
        notes=tuple(notes),
    )


def _select(nvml: _Nvml, present: list[Gpu], setting: str) -> list[Gpu]:
    """Like CUDA, stops at the first entry that does not name exactly one GPU."""
    visible: list[Gpu] = []
    for entry in map(str.strip, setting.split(",")):
        if entry.startswith("MIG-"):
            try:
                entry = nvml.parent_uuid(entry)
            except _NvmlError:
                break
        if entry.isdecimal():
            matches = [gpu for gpu in present if gpu.index == int(entry)]
        else:
            matches = [gpu for gpu in present if entry[:4] == "GPU-" and gpu.uuid.startswith(entry)]
        if len(matches) != 1:
            break
        if matches[0] not in visible:
            visible.append(matches[0])
    return visible
