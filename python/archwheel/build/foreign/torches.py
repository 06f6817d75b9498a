"""The torch that a project is built against, and the stack whose CUDA matches it."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from archwheel.arch.parse import dotted
from archwheel.build.fetch import cached_folder, unpack
from archwheel.build.foreign.lookup import newest_version
from archwheel.build.process import step
from archwheel.errors import InputError, ToolchainError
from archwheel.project.stacks import Stack, published_stack, stack_table


@dataclass(frozen=True)
class Torch:
    version: str
    cuda: tuple[int, ...]
    site: Path  # torch and all that it needs, since a setup.py imports it


@dataclass(frozen=True)
class TorchRequest:
    versions: SpecifierSet
    cuda_label: str = ""  # "cu130", as in torch.__version__


def read_torch_request(text: str) -> TorchRequest:
    """From 2.11, 2.11.0, 2.11.0+cu130, torch==2.11.0 or ">=2.10"."""
    wanted, _, label = re.sub(r"^(torch)?[\s-]*v?", "", text.strip().lower()).partition("+")
    if re.fullmatch(r"(==)?\d+(\.\d+)?", wanted):
        wanted += ".*"
    try:
        if wanted and re.fullmatch(r"(cu\d+)?", label):
            return TorchRequest(
                SpecifierSet(f"=={wanted}" if wanted[0].isdigit() else wanted), label
            )
    except InvalidSpecifier:
        pass
    raise InputError(f"--torch {text!r} is not a CUDA build's version; write one such as 2.11.0")


def provide_torch(request: TorchRequest, stack: Stack) -> Torch:
    """A stack's pinned torch if the request allows one, starting with this stack's."""
    pinned = (each.torch for each in [stack, *stack_table().values()])
    version = next(filter(request.versions.contains, pinned), None)
    version = version or newest_version(f"torch{request.versions}")

    def fill(folder: Path) -> None:
        with step(f"Fetching torch {version} and its dependencies"):
            unpack(f"torch {version}", [f"torch=={version}"], folder)
        cuda = _cuda_of(folder)
        label = "cu" + "".join(map(str, cuda)) if cuda else "the CPU"
        if not cuda or request.cuda_label not in ("", label):
            raise ToolchainError(
                f"the package index has torch {version} for {label}; choose another --torch, or "
                f"set UV_DEFAULT_INDEX to an index with a {request.cuda_label or 'CUDA'} build"
            )

    key = (version, request.cuda_label, sys.implementation.cache_tag)
    site = cached_folder(f"torch-{version}-whole", key, fill)
    return Torch(version, _cuda_of(site), site)


def stack_for(torch: Torch, named: Stack | None) -> Stack:
    same = (each for each in stack_table().values() if each.cuda == torch.cuda)
    stack = named or next(same, None) or published_stack(torch.cuda[0])
    if stack is None or stack.cuda[0] != torch.cuda[0]:
        problem = f"stack {named.name} is not" if named else "no stack is"
        raise InputError(
            f"torch {torch.version} is built for CUDA {dotted(torch.cuda)}, and {problem}; "
            + ("leave out --stack" if named else "choose a newer --torch")
        )
    return stack


def _cuda_of(site: Path) -> tuple[int, ...]:
    text = (site / "torch/version.py").read_text("utf-8")
    found = re.search(r"""^cuda\b.*= ['"](\d+)\.(\d+)""", text, re.MULTILINE)
    return tuple(map(int, found.groups())) if found else ()
