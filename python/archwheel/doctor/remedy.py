"""The one command that makes driver, torch and wheel agree, changing as little as it can."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version

from packaging.version import InvalidVersion, Version

from archwheel.arch.gpus import LocalGpus
from archwheel.arch.parse import fat_sms
from archwheel.arch.sm import Sm
from archwheel.doctor.facts import Facts
from archwheel.doctor.torch_builds import TORCH_BUILDS, TorchBuild
from archwheel.index.choose import covers, manifest_needs
from archwheel.project.stacks import Stack, find_stack, published_stack
from archwheel.runtime.fit import Host, Needs, misfit, numbers
from archwheel.runtime.fixes import torch_fix, wheel_fix, without_kernels

RELOAD_DRIVER = "sudo reboot  # loads the installed driver's kernel modules afresh"


def new_driver() -> str:
    branch = find_stack().min_driver
    return f"sudo apt-get install cuda-drivers  # or your system's driver {branch} or later"


def driver_is_too_old(facts: Facts, cuda: str) -> bool:
    return misfit(Needs(cuda=cuda), Host(driver_cuda=facts.local.driver_cuda)) is not None


def uncovered_by_torch(facts: Facts) -> list[Sm]:
    torch = facts.torch
    if torch is None or not torch.images:
        return []
    return [sm for sm in facts.sms if torch.image_for(sm) is None]


def remedy(facts: Facts) -> str:
    sms = [sm for sm in facts.sms if not without_kernels([sm])]
    # Left to itself, `archwheel install` wants one wheel for all the local GPUs.
    name_arch = facts.named or not sms or len(sms) < len(facts.sms)
    manifest = facts.manifest
    if facts.torch and (stack := _stack_of_a_good_torch(facts)):
        error = facts.load_error or ""
        if "undefined symbol" in error or "libcudart" in error or "libtorch" in error:
            # The library is whole, and what it needs from torch is not there.
            return torch_fix(manifest.stack.torch if manifest else stack.torch, reinstall=True)
        sms = sms or list(manifest.targets if manifest else fat_sms(stack.cuda))
        return wheel_fix(sms, facts.torch.cuda, reinstall=bool(error), name_arch=name_arch)

    build = _torch_for(facts, sms)
    if build is None or facts.torch_error or not sms:
        return torch_remedy(facts, sms)
    if (
        manifest
        and all(covers(manifest, sm) for sm in sms)
        and _suits(manifest_needs(manifest), build)
    ):
        return torch_remedy(facts, sms)
    replace_torch = facts.torch is not None
    return wheel_fix(sms, build.cuda, replace_torch=replace_torch, name_arch=name_arch)


def torch_remedy(facts: Facts, with_kernels: Sequence[Sm] = ()) -> str:
    """A torch for every GPU and the driver. With `with_kernels`, one that our wheels suit too."""
    build = _torch_for(facts, with_kernels)
    if build is None:
        any_driver = replace(facts, local=LocalGpus())
        if _torch_for(any_driver, with_kernels):
            return new_driver()
        return _no_remedy(any_driver, with_kernels)
    if facts.torch_error:
        return torch_fix(_release_to_restore(build), reinstall=True)
    # A build from source has the registry's version too, so a plain pin would leave it there.
    return torch_fix(build.release, reinstall=_installed_release() == Version(build.release))


def _torch_for(facts: Facts, with_kernels: Sequence[Sm]) -> TorchBuild | None:
    host = Host(
        cpu=platform.machine(),
        python=platform.python_version(),
        driver_cuda=facts.local.driver_cuda,
    )
    fitting = (
        build
        for build in TORCH_BUILDS
        if misfit(build.needs, host) is None
        and all(map(build.serves, facts.sms))
        and (not with_kernels or _stack_for(build.release, build.cuda))
    )
    return next(fitting, None)


def _no_remedy(facts: Facts, with_kernels: Sequence[Sm]) -> str:
    sms = " and ".join(map(str, facts.sms))
    alone = [
        sm for sm in facts.sms if _torch_for(replace(facts, sms=(sm,)), [sm] * (sm in with_kernels))
    ]
    way_out = (
        f"CUDA_VISIBLE_DEVICES can leave only SM {alone[-1]} visible"
        if alone
        else "PyTorch's or NVIDIA's own builds may have one"
    )
    return (
        f"none: no known torch on the default index serves SM {sms} with Python "
        f"{platform.python_version()} on {platform.machine()}; {way_out}"
    )


def _stack_of_a_good_torch(facts: Facts) -> Stack | None:
    """The stack whose wheels suit the installed torch, if that torch works here."""
    torch = facts.torch
    if torch is None or torch.cuda is None:
        return None
    works = not uncovered_by_torch(facts) and not driver_is_too_old(facts, torch.cuda)
    return _stack_for(torch.version, torch.cuda) if works else None


def _stack_for(torch: str, cuda: str) -> Stack | None:
    stack = published_stack(numbers(cuda)[0])
    if stack is None or misfit(
        Needs(torch=f">={stack.min_torch}"), Host(torch=torch, torch_cuda=cuda)
    ):
        return None
    return stack


def _suits(needs: Needs, build: TorchBuild) -> bool:
    return misfit(needs, Host(torch=build.release, torch_cuda=build.cuda)) is None


def _installed_release() -> Version | None:
    try:
        return Version(version("torch"))
    except (PackageNotFoundError, InvalidVersion, TypeError, KeyError):
        return None


def _release_to_restore(build: TorchBuild) -> str:
    """The release that is installed, if it is the registry's own build and as good a choice."""
    installed = _installed_release()
    if installed is None or installed.base_version != str(installed):
        return build.release
    same_line = build.release == find_stack().torch and installed > Version(build.release)
    return str(installed) if same_line else build.release
