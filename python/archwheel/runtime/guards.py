"""A table project's ops in torch.ops: each runs its kernel, its fallback, or says why it cannot.

A guard is a Python kernel in torch's dispatcher. Where the library's own kernel suits every GPU
of the machine, none is put before it, and a call costs nothing more.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from archwheel.arch.gpus import local_gpus
from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.shipped_table import FILE_NAME, ShippedTable
from archwheel.runtime import loader
from archwheel.runtime.support import BackendError, Cause, FallbackWarning, Rejection, Support
from archwheel.runtime.table_support import table_support


class GuardedOps:
    def __init__(self, loader_folder: Path) -> None:
        self._table = ShippedTable.read(loader_folder / FILE_NAME)
        self._found = loader.load(loader_folder.parent)
        self._namespace = getattr(torch.ops, self._table.namespace)
        self._library = torch.library.Library(self._table.namespace, "FRAGMENT")
        self._choices: dict[tuple[str, Sm], Support] = {}
        self._warned: set[tuple[str, torch.device]] = set()
        sms = local_gpus(all_gpus=True).sms
        self.ops = {name: self._guard(name, sms) for name in self._table.ops}

    def support(self, op_name: str, device: torch.device | str | int | None = None) -> Support:
        """What serves that op on `device`, by default the current GPU, and why no kernel does.

        Its `backend` is "cuda", "fallback", or None if a call would raise BackendError.
        """
        name = str(op_name).replace("::", ".").rpartition(".")[2]
        if name not in self._table.ops:
            raise InputError(f"`op_name` must be one of {', '.join(self.ops)}; got {op_name!r}")
        return self._support(name, *loader.find_device(device))

    def _support(self, name: str, device: torch.device, sm: Sm | None) -> Support:
        if sm is None:
            reason = f"the tensors are on {device}, which is not an NVIDIA GPU"
            rejection = Rejection("cuda", Cause.NOT_CUDA, reason, "move them to a GPU")
            fallback = "fallback" if self._table.ops[name].fallback else None
            return Support(name, None, fallback, (rejection,))
        if (name, sm) not in self._choices:
            self._choices[name, sm] = table_support(self._table, name, sm, self._found)
        return self._choices[name, sm]

    def _guard(self, name: str, sms: Sequence[Sm]) -> Any:
        manifest = self._found.manifest
        built = manifest.ops.get(name) if manifest and not self._found.load_error else None
        entries = {
            each.name: getattr(self._namespace, each.entry)
            for each in (built.variants if built else ())
            if each.entry and hasattr(self._namespace, each.entry)
        }
        if not hasattr(self._namespace, name):
            schemas = (
                f"{name}({str(each.default._schema).partition('(')[2]}" for each in entries.values()
            )
            if schema := next(schemas, self._table.ops[name].schema):
                self._library.define(schema)
            else:
                setattr(self._namespace, name, self._stand_in(name))
                return getattr(self._namespace, name)
        suits_all = (
            bool(sms)
            and not entries
            and all(self._support(name, torch.device("cuda"), sm).backend == "cuda" for sm in sms)
        )
        packet = getattr(self._namespace, name)
        for overload in packet.overloads():
            self._guard_overload(name, getattr(packet, overload), entries, suits_all)
        return packet

    def _guard_overload(
        self, name: str, overload: Any, entries: dict[str, Any], suits_all: bool
    ) -> None:
        def has_kernel(key: str) -> bool:
            return torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), key)

        compiled = torch.library.get_kernel(overload, "CUDA") if has_kernel("CUDA") else None

        def guard(keys: torch.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
            device = _device_of(args, kwargs, keys)
            choice = self._support(name, device, loader.device_sm(device))
            if choice.variant in entries:
                return entries[choice.variant].default.redispatch(keys, *args, **kwargs)
            if choice.variant and compiled:
                return compiled.call_boxed(keys, *args, **kwargs)
            return self._fall_back(choice, device)(*args, **kwargs)

        # The composite key takes every device that has no kernel of its own.
        keys = [] if has_kernel("CPU") else ["CompositeExplicitAutograd"]
        keys += [] if suits_all else ["CUDA"]
        with warnings.catch_warnings(action="ignore"):  # torch warns of any replaced kernel.
            for key in keys:
                self._library.impl(overload, guard, key, with_keyset=True, allow_override=True)

    def _stand_in(self, name: str) -> Callable[..., Any]:
        """For an op that was left out, and whose schema is unknown."""

        def call(*args: Any, **kwargs: Any) -> Any:
            device = _device_of(args, kwargs)
            choice = self._support(name, device, loader.device_sm(device))
            return self._fall_back(choice, device)(*args, **kwargs)

        call.default = call  # type: ignore[attr-defined]
        return call

    def _fall_back(self, choice: Support, device: torch.device) -> Callable[..., Any]:
        call = f"{self._table.namespace}::{choice.op}"
        fallback = self._table.ops[choice.op].fallback
        if fallback is None and device.type == "meta":
            # The type by which torch.compile knows to ask for one.
            raise NotImplementedError(f"{call} has no fake kernel; use torch.library.register_fake")
        if device.type == "cuda" and torch.cuda.is_initialized():
            call += f" on {device} ({torch.cuda.get_device_name(device)})"
        else:
            call += f" on {device}"
        if fallback is None:
            raise BackendError(f"{call} cannot run:{choice.reasons}")
        strict = loader.STRICT_VARIABLE
        if device.type == "cuda" and loader.is_on(strict):
            raise BackendError(
                f"{call} would fall back, and {strict} forbids that:{choice.reasons}"
            )
        if device.type == "cuda" and (choice.op, device) not in self._warned:
            self._warned.add((choice.op, device))
            message = f"{call} falls back to {fallback} ({strict}=1 makes this an error):"
            warnings.warn(message + choice.reasons, FallbackWarning, stacklevel=2)
        module, _, function = fallback.partition(":")
        return getattr(import_module(module), function)  # type: ignore[no-any-return]


def _device_of(
    args: Sequence[Any], kwargs: dict[str, Any], keys: torch.DispatchKeySet | None = None
) -> torch.device:
    """That of the first tensor on a GPU, else of the first tensor, else the current GPU."""
    devices = [tensor.device for tensor in _tensors([*args, *kwargs.values()])]
    if on_gpu := [device for device in devices if device.type == "cuda"]:
        return on_gpu[0]
    if keys is not None and keys.highestPriorityTypeId() == torch.DispatchKey.CUDA:
        return torch.device("cuda")
    return devices[0] if devices else loader.find_device(None)[0]


def _tensors(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
