"""The one command that makes driver, torch and wheel agree, changing as little as it can."""

from importlib.metadata import PackageNotFoundError, version

from packaging.version import InvalidVersion, Version

from archwheel.arch.image import choose_image
from archwheel.arch.parse import fat_sms
from archwheel.arch.sm import Sm, sm_table
from archwheel.doctor.facts import Facts
from archwheel.index.choose import covers
from archwheel.project.stacks import Stack, find_stack, published_stack, stack_table
from archwheel.runtime.fixes import torch_fix, wheel_fix, without_kernels

RELOAD_DRIVER = "sudo reboot  # loads the installed driver's kernel modules afresh"


def driver_is_too_old(facts: Facts, cuda: str) -> bool:
    """Within one major version, a driver runs the cubins of later toolkits too."""
    known = facts.local.driver_cuda
    return known is not None and known[0] < Version(cuda).major


def uncovered_by_torch(facts: Facts) -> list[Sm]:
    images = facts.torch.images if facts.torch else ()
    return [sm for sm in facts.sms if images and choose_image(images, sm) is None]


def remedy(facts: Facts) -> str:
    sms = [sm for sm in facts.sms if not without_kernels([sm])]
    # Left to itself, `archwheel install` wants one wheel for all the local GPUs.
    name_arch = facts.named or not sms or len(sms) < len(facts.sms)
    stack = _stack_for(facts)
    if stack is None:
        driver = find_stack().min_driver
        return f"sudo apt-get install cuda-drivers  # or your system's driver {driver} or later"
    if facts.torch_error:
        return torch_fix(_release_to_restore(stack), reinstall=True)

    manifest = facts.manifest
    if facts.torch and _torch_can_stay(facts):
        error = facts.load_error or ""
        if "undefined symbol" in error or "libcudart" in error or "libtorch" in error:
            # The library is whole, and what it needs from torch is not there.
            return torch_fix(manifest.stack.torch if manifest else stack.torch, reinstall=True)
        sms = sms or list(manifest.targets if manifest else fat_sms(stack.cuda))
        return wheel_fix(sms, facts.torch.cuda, reinstall=bool(error), name_arch=name_arch)

    if (
        manifest
        and all(covers(manifest, sm) for sm in sms)
        and Version(manifest.stack.cuda).major == stack.cuda[0]
    ):
        return torch_fix(manifest.stack.torch)
    if not sms:
        return torch_fix(stack.torch)
    replace_torch = facts.torch is not None
    return wheel_fix(sms, str(stack.cuda[0]), replace_torch=replace_torch, name_arch=name_arch)


def _stack_for(facts: Facts) -> Stack | None:
    """The first published stack that this driver runs, or None if the driver is too old for all."""
    stacks = [
        stack
        for stack in stack_table().values()
        if stack.published and not driver_is_too_old(facts, str(stack.cuda[0]))
    ]
    if any(sm < min(sm_table()) for sm in facts.sms):
        stacks.reverse()  # Each new CUDA line drops the oldest GPUs.
    return next(iter(stacks), None)


def _torch_can_stay(facts: Facts) -> bool:
    torch = facts.torch
    if torch is None or torch.cuda is None or uncovered_by_torch(facts):
        return False
    stack = published_stack(Version(torch.cuda).major)
    return (
        stack is not None
        and not driver_is_too_old(facts, torch.cuda)
        and Version(torch.version).release >= Version(stack.min_torch).release
    )


def _release_to_restore(stack: Stack) -> str:
    """The release that is installed, if it is the registry's own build and new enough."""
    try:
        installed = Version(version("torch"))
    except (PackageNotFoundError, InvalidVersion, TypeError, KeyError):
        return stack.torch
    usable = stack == find_stack() and installed >= Version(stack.min_torch)
    return str(installed) if usable and installed.base_version == str(installed) else stack.torch
