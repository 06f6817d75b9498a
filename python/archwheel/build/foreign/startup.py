"""Loaded by every Python of a project's build, from a copy in its environment.

It cannot import archwheel. It answers the project's questions about GPUs with those that were
asked for, and builds setuptools' extensions side by side.
"""

import json
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any


class _AfterImport:
    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._patches else None
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_patch(module: ModuleType) -> None:
            run(module)
            self._patches[name](module)

        spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def install(gpus: Sequence[tuple[int, int]], jobs: int, journal: str) -> None:
    patches: dict[str, Callable[[Any], None]] = {
        "torch": lambda torch: _answer_for(gpus, torch.cuda, journal),
        "setuptools.command.build_ext": lambda module: _build_at_once(module.build_ext, jobs),
    }
    sys.meta_path.insert(0, _AfterImport(patches))


def _answer_for(gpus: Sequence[tuple[int, int]], cuda: ModuleType, journal: str) -> None:
    def capability(device: Any = None) -> tuple[int, int]:
        # Code that asks about one GPU builds for it, and the oldest one's code ports upward.
        return gpus[device if isinstance(device, int) else 0]

    def name(device: Any = None) -> str:
        return "NVIDIA SM {}.{}".format(*capability(device))

    def properties(device: Any = None) -> SimpleNamespace:
        major, minor = capability(device)
        return SimpleNamespace(major=major, minor=minor, name=name(device))

    def stand_in(function: str, answer: Callable[..., object]) -> Callable[..., object]:
        real = getattr(cuda, function)

        def call(*arguments: object, **keywords: object) -> object:
            # torch itself would go on to use the GPU.
            if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "torch":
                return real(*arguments, **keywords)
            note = f"the project calls torch.cuda.{function}(); answering for the listed GPUs"
            with Path(journal).open("a") as file:
                file.write(json.dumps(["note", note]) + "\n")
            return answer(*arguments, **keywords)

        return call

    answers: dict[str, Callable[..., object]] = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_capability": capability,
        "get_device_name": name,
        "get_device_properties": properties,
    }
    for function, answer in answers.items():
        setattr(cuda, function, stand_in(function, answer))


def _build_at_once(build_ext: Any, jobs: int) -> None:
    """setuptools' own `parallel` shares one compiler object and one folder between threads.

    torch changes the first for each file, and writes every extension's build.ninja to the second.
    """
    one_by_one = build_ext._build_extensions_serial

    def build_extensions(command: Any) -> None:
        customised = type(command).build_extension is not build_ext.build_extension
        if jobs < 2 or customised or _linked_to_each_other(command.extensions):
            one_by_one(command)
            return
        from multiprocessing import connection, get_context

        waiting = list(command.extensions)
        running: dict[Any, Any] = {}
        while waiting or running:
            while waiting and len(running) < jobs:
                arguments = (command, waiting.pop(0))
                process = get_context("fork").Process(target=_build_extension, args=arguments)
                process.start()
                running[process.sentinel] = process
            for sentinel in connection.wait(running):
                process = running.pop(sentinel)
                process.join()
                if process.exitcode:
                    for other in running.values():
                        other.terminate()
                    raise SystemExit(1)

    build_ext._build_extensions_serial = build_extensions


def _build_extension(command: Any, extension: Any) -> None:
    command.build_temp = str(Path(command.build_temp, extension.name))
    with command._filter_build_errors(extension):
        command.build_extension(extension)


def _linked_to_each_other(extensions: Sequence[Any]) -> bool:
    inputs = ("libraries", "extra_link_args", "extra_objects", "depends")
    linked = repr([getattr(extension, name) for extension in extensions for name in inputs])
    names = (extension.name.rpartition(".")[2].removeprefix("lib") for extension in extensions)
    return any(name in linked for name in names) or ".o'" in linked
