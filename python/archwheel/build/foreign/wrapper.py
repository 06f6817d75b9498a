"""Runs in place of nvcc and the host's compilers inside a project's build.

Every build system ends in these commands, so here the GPUs, the job limit and the compiler cache
are applied to all of them at once.
"""

import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from archwheel.arch.image import Image
from archwheel.arch.parse import arch_list_of, without_shadowed
from archwheel.build.foreign.events import send
from archwheel.build.foreign.failure import blames_the_source, first_compiler_error, without_colours
from archwheel.build.foreign.gencode import (
    ArchFlags,
    Choice,
    choices,
    features_tested,
    gencode_flags,
    take_arch_flags,
    take_option,
)
from archwheel.build.jobs import exhausted

_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|c\+\+)", re.IGNORECASE)
_CMAKE_PROBE = re.compile(r"/CMakeFiles/(CMakeScratch|CMakeTmp|[\d.]+/CompilerId)")
# These write one image, or none, for the project to use in a way of its own.
_ONE_IMAGE = {"ptx", "cubin", "optix-ir", "ltoir", "E", "preprocess", "M", "MM"}
_DEVICE_LTO = ("-dlto", "--dlink-time-opt")
_COMPILE_ONLY = {"c", "compile", "dc", "device-c"}

Result = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Settings:
    """Written by the build for its wrappers."""

    build_process: int
    folder: str  # where the wrappers are
    compilers: dict[str, str]  # the real one behind each wrapper's name
    images: list[str]
    suffixed: list[str]
    cuda: list[int]
    nvcc_flags: list[str]
    link_flags: list[str]
    jobs: int
    cache: dict[str, str]  # the environment of the compiler cache, if there is one
    journal: str


def main(settings_file: str, name: str, *arguments: str) -> int:
    settings = Settings(**json.loads(Path(settings_file).read_bytes()))
    try:
        os.kill(settings.build_process, 0)
    except ProcessLookupError:
        sys.exit("archwheel: the build has ended")  # It was killed, and make or ninja lives on.
    run = _run_nvcc if name == "nvcc" else _run_host
    return run(settings, settings.compilers[name], list(arguments))


def _run_host(settings: Settings, compiler: str, arguments: list[str]) -> int:
    source = _compiled_source(arguments)
    if source is None or "-c" not in arguments:
        _become([compiler, *arguments, *(settings.link_flags if "-shared" in arguments else [])])
    with _job_slot(settings):
        result = _compile(settings, [compiler, *arguments])
    send(settings.journal, *(("failed", result.stdout) if result.returncode else ("host", source)))
    return _finish(result)


def _run_nvcc(settings: Settings, nvcc: str, arguments: list[str]) -> int:
    arguments = list(_spelled_out(arguments))
    given, rest = take_arch_flags(arguments)
    asked = arch_list_of(map(Image.from_name, settings.images), tuple(settings.cuda))
    source = _compiled_source(rest)
    options = choices(asked, given.images, _hints(settings, source))
    preferred = [choice.preferred for choice in options]
    modes = {word.lstrip("-") for word in rest if word.startswith("-")}
    if modes & _ONE_IMAGE:
        flags = [*arguments] if given.images else [*rest, f"-arch={preferred[0]}"]
        if source and modes & {"ptx", "cubin"}:
            send(settings.journal, "cuda", source)
        _become([nvcc, *_with_host_compiler(settings, flags)])

    # Each of nvcc's threads takes a job's memory, so the project's own count is dropped.
    rest = take_option(_with_host_compiler(settings, rest), ("-t", "--threads"))[1]
    rest = [word for word in rest if not re.fullmatch(r"-t\d+", word)]
    lto = bool(modes & _COMPILE_ONLY) and (given.lto or any(map(rest.__contains__, _DEVICE_LTO)))
    command = [nvcc, *(word for word in rest if not (lto and word in _DEVICE_LTO))]
    if source is None:
        if any(word.endswith("CMakeCUDACompilerABI.cu") for word in rest):
            command += ["-include", f"{settings.folder}/gpus.h"]
        _become([*command, *gencode_flags(preferred, lto=lto)])

    if (built := without_shadowed(preferred)) != without_shadowed(given.images):
        named = without_shadowed(given.images) or given.words
        wish = f"asks nvcc for {_join(named)}" if named else "names no GPU to nvcc"
        send(settings.journal, "note", f"the project {wish}; building {_join(built)} instead")
    with _job_slot(settings):
        unit = _Unit(settings, [*command, *settings.nvcc_flags], source, lto)
        result = unit.compile(preferred)
        if result.returncode and not _ran_out(result):
            result = unit.compile_what_it_can(options, given)
    send(settings.journal, *(("failed", result.stdout) if result.returncode else ("cuda", source)))
    return _finish(result)


class _Unit:
    """One CUDA source, which may be compiled several times to learn which GPUs it is fit for."""

    def __init__(self, settings: Settings, command: list[str], source: str, lto: bool) -> None:
        self._settings, self._command, self._source, self._lto = settings, command, source, lto
        self._failures: dict[tuple[Image, ...], Result] = {}
        self._written: tuple[tuple[Image, ...], Result] | None = None

    def compile(self, images: Iterable[Image]) -> Result:
        key = without_shadowed(images)
        if self._written and self._written[0] == key:
            return self._written[1]
        if key not in self._failures:
            flags = gencode_flags(key, lto=self._lto)
            result = _compile(self._settings, [*self._command, *flags])
            self._written = None if result.returncode else (key, result)
            if self._written:
                for image in key:
                    Path(self._settings.folder, "built", str(image)).touch()
                return result
            self._failures[key] = result
        return self._failures[key]

    def compile_what_it_can(self, options: Sequence[Choice], given: ArchFlags) -> Result:
        """Leaves out a GPU that the project never meant this source for. The verifier judges."""
        name, images, notes = Path(self._source).name, [], []
        for choice in options:
            result = self.compile([choice.preferred])
            if (
                image := self._other_image(choice, result)
                if result.returncode
                else choice.preferred
            ):
                images.append(image)
                if image != choice.preferred:
                    notes.append(f"{name} needs {image} in place of {choice.preferred}")
            elif choice.required or _ran_out(result):
                return result
            else:
                error = first_compiler_error(result.stdout).partition("\n")[0]
                notes.append(f"{name} does not compile for {choice.name}, and is left out: {error}")
        # The library still needs the source's host code.
        images = images or sorted(image for image in given.images if image.suffix)[:1]
        result = self.compile(images or [options[0].preferred])
        for note in notes if result.returncode == 0 else ():
            send(self._settings.journal, "note", note)
        return result

    def _other_image(self, choice: Choice, failure: Result) -> Image | None:
        if ".target" not in failure.stdout:
            return None
        return next((each for each in choice.others if not self.compile([each]).returncode), None)


def _spelled_out(arguments: list[str]) -> Iterator[str]:
    """With the flags that nvcc would read from its variables, and from files that name GPUs."""
    before, after = (
        shlex.split(os.environ.pop(f"NVCC_{x}_FLAGS", "")) for x in ("PREPEND", "APPEND")
    )
    files, rest = take_option([*before, *arguments, *after], ("-optf", "--options-file"))
    for file in filter(None, ",".join(files).split(",")):
        words = shlex.split(Path(file).read_text("utf-8"))
        yield from words if take_arch_flags(words)[0].words else ("--options-file", file)
    yield from rest


def _with_host_compiler(settings: Settings, arguments: list[str]) -> list[str]:
    """torch hands nvcc our wrapper, and nvcc alone would take whichever gcc is on PATH."""
    named, rest = take_option(arguments, ("-ccbin", "--compiler-bindir"))
    own = [each for each in named if not each.startswith(settings.folder)]
    return ["-ccbin", own[-1] if own else settings.compilers["g++"], *rest]


def _compiled_source(arguments: Sequence[str]) -> str | None:
    """None for a link, a question, or one of CMake's trials of the compiler."""
    source = next(filter(_SOURCE.fullmatch, arguments), None)
    if source is None or _CMAKE_PROBE.search(f"{Path.cwd()}"):
        return None
    return str(Path(source).absolute())


def _hints(settings: Settings, source: str | None) -> list[Image]:
    """A device link must have the suffix that any of its objects got."""
    hints = list(map(Image.from_name, settings.suffixed))
    if source is None:
        hints += (Image.from_name(each.name) for each in Path(settings.folder).glob("built/*[af]"))
    elif Path(source).is_file():
        hints += features_tested(Path(source).read_text("utf-8", "replace"))
    return hints


@contextmanager
def _job_slot(settings: Settings) -> Iterator[None]:
    """Holds the build to its job count, whatever -j the project passes."""
    while True:
        for number in range(settings.jobs):
            with Path(settings.folder, f"job-{number}").open("w") as slot:
                try:
                    fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        time.sleep(0.1)


def _compile(settings: Settings, command: list[str]) -> Result:
    if not settings.cache:
        return _run(command, {})
    result = _run([settings.cache["ARCHWHEEL_SCCACHE"], *command], settings.cache)
    if result.returncode == 0 or blames_the_source(result.stdout) or _ran_out(result):
        return result
    # sccache runs nvcc's stages itself, and gets some flags wrong, such as those of device LTO.
    result = _run(command, {})
    if result.returncode == 0:
        send(settings.journal, "note", "sccache fails on some of its flags; compiling without it")
    return result


def _ran_out(result: Result) -> bool:
    return exhausted(result.stdout, result.returncode, jobs=1) is not None


def _run(command: list[str], variables: dict[str, str]) -> Result:
    result = subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    result.stdout = without_colours(result.stdout)
    return result


def _finish(result: Result) -> int:
    sys.stderr.write(result.stdout)
    return result.returncode


def _become(command: list[str]) -> NoReturn:
    os.execvp(command[0], command)


def _join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
