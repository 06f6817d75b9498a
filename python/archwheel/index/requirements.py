"""What to ask an installer for, so that it takes one wheel and no other."""

from packaging.version import Version

from archwheel.index.catalog import PROJECT, Entry
from archwheel.index.machine import InstalledTorch
from archwheel.project.stacks import find_stack
from archwheel.runtime.fixes import torch_pin


def requirements(
    wheel: Entry, torch: InstalledTorch | None = None, *, replace_torch: bool = False
) -> list[str]:
    # Public registries refuse local versions, so this pin cannot name a stranger's package.
    ours = f"{PROJECT}=={wheel.version}"
    stack = wheel.compiled.stack
    tested = Version(stack.torch).public
    if replace_torch:
        return [ours, torch_pin(tested)]
    if torch is not None:
        return [ours, f"torch=={torch.version}"]
    if Version(stack.cuda).major != find_stack().cuda[0]:
        return [ours, f"torch=={tested}"]  # The newest torch is on another CUDA line.
    return [ours]
