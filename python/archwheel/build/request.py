"""A build's options, as the command line and the config settings of pip and uv give them."""

import difflib
import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from archwheel.arch.gpus import local_gpus
from archwheel.arch.parse import EXAMPLE, ArchList, parse_arch_list
from archwheel.arch.tokens import split_tokens
from archwheel.errors import InputError
from archwheel.project.ops import Op

ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"
_CPUS = {"x86_64": ("x86_64", "amd64", "x64"), "aarch64": ("aarch64", "arm64", "sbsa")}


@dataclass(frozen=True)
class Request:
    arch: Sequence[str] = ()
    slice: bool = False
    ops: Sequence[str] = ()
    allow_fallback: bool = False
    stack: str = "default"
    platform: str | None = None
    toolkit: str | None = None
    manylinux: bool = False
    nvcc_flags: str = ""
    arch_option: str = "--arch"  # how the user spells that option, for messages
    torch: str | None = None  # the release that the wheel must load under

    def arch_source(self) -> tuple[Sequence[str], str] | None:
        """The arch list and where it came from, or None if nothing names a GPU."""
        if self.arch:
            return self.arch, self.arch_option
        if split_tokens(text := os.environ.get(ARCH_VARIABLE, "")):
            return [text], ARCH_VARIABLE
        if local_gpus().gpus:
            return ["native"], "this machine's GPUs"
        return None

    def arch_list(self, cuda: tuple[int, ...] | None) -> ArchList:
        source = self.arch_source()
        if source is None:
            raise InputError(
                f"no arch list: {self.arch_option} is not given, {ARCH_VARIABLE} is empty and this "
                f"machine has no GPU; {EXAMPLE}"
            )
        return parse_arch_list(source[0], origin=source[1], toolkit=cuda)

    @property
    def tools_only(self) -> bool:
        """Whether the list is the word `none`."""
        texts = self.arch or [os.environ.get(ARCH_VARIABLE, "")]
        return split_tokens(";".join(texts).lower()) == ["none"]

    @property
    def cpu(self) -> str:
        text = self.platform or platform.machine()
        for cpu, spellings in _CPUS.items():
            if text.strip().lower().replace("-", "_").endswith(spellings):
                return cpu
        raise InputError(f"cannot build for the platform {text!r}; choose {' or '.join(_CPUS)}")

    def chosen_ops(self, table: Mapping[str, Op]) -> list[Op]:
        if not self.ops:
            return list(table.values())
        words = re.findall(r"""[^\s,;"']+""", " ".join(self.ops))
        names = {re.split(r"::|\.", word)[-1].lower().replace("-", "_") for word in words}
        if not names:
            raise InputError(f"the list of ops is empty; choose from {', '.join(table)}")
        for name in sorted(names - set(map(str.lower, table))):
            guesses = difflib.get_close_matches(name, table, n=1) or list(table)
            raise InputError(f"there is no op {name!r}; did you mean {' or '.join(guesses)}?")
        return [op for op in table.values() if op.name.lower() in names]
