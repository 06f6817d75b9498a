"""A refusal in words, with its fix. Whoever asks knows which commands bring a wheel or a torch."""

from collections.abc import Sequence
from typing import Protocol

from archwheel.arch.sm import Sm
from archwheel.runtime.decision import Installation, Obstacle, Refusal
from archwheel.runtime.fit import Misfit, explain
from archwheel.runtime.support import Cause, Rejection

_CAUSES = {
    Obstacle.NO_KERNEL: Cause.NO_KERNEL,
    Obstacle.NO_SUCH_VARIANT: Cause.NO_KERNEL,
    Obstacle.TORCH: Cause.NOT_LOADED,
    Obstacle.LOAD_ERROR: Cause.NOT_LOADED,
    Obstacle.NO_LIBRARY: Cause.NOT_BUILT,
    Obstacle.NO_IMAGE: Cause.NOT_BUILT,
    Obstacle.DRIVER: Cause.NOT_BUILT,
}


class Fixes(Protocol):
    def wheel_fix(self, sms: Sequence[Sm], torch_cuda: str | None, *, reinstall: bool) -> str: ...

    def torch_fix(self, release: str) -> str: ...


def rejection_of(
    refusal: Refusal, wanted: str, sm: Sm | None, found: Installation, fixes: Fixes
) -> Rejection:
    """`wanted` is the op, or the variant that was asked for."""
    cause, manifest = _CAUSES[refusal.obstacle], found.manifest
    sms = [sm] if sm else manifest.targets if manifest else ()
    fix = None
    if manifest and refusal.misfit in (Misfit.CPU_TORCH, Misfit.TORCH_RELEASE):
        fix = fixes.torch_fix(manifest.stack.torch)
    elif sms and cause is not Cause.NO_KERNEL:
        damaged = refusal.obstacle is Obstacle.LOAD_ERROR
        fix = fixes.wheel_fix(sms, found.torch_cuda, reinstall=damaged)
    return Rejection("cuda", cause, _reason(refusal, wanted, sm, found), fix)


def _reason(refusal: Refusal, wanted: str, sm: Sm | None, found: Installation) -> str:
    not_built = "this wheel was not built for this GPU" + (f" (SM {sm})" if sm else "")
    match refusal:
        case Refusal(Obstacle.NO_KERNEL):
            return f"no kernel exists for this GPU (SM {sm})"
        case Refusal(Obstacle.NO_SUCH_VARIANT):
            others = ", ".join(refusal.variants)
            return f"no kernel exists for this GPU (SM {sm}) under the name {wanted}, only {others}"
        case Refusal(Obstacle.TORCH, Misfit() as misfit):
            return f"this wheel {explain(misfit, found.needs, found.torch)}"
        case Refusal(Obstacle.DRIVER, Misfit() as misfit):
            return f"{not_built}: it {explain(misfit, found.needs, found.driver)}"
        case Refusal(Obstacle.LOAD_ERROR):
            return f"the library did not load: {found.load_error}"
        case Refusal(Obstacle.NO_LIBRARY):
            return f"{not_built}: it holds the tools alone, and no kernels"
        case _:
            reach = (image.reach_for(sm) if sm else image.reach for image in refusal.images)
            return f"{not_built}: {'; '.join(reach) or f'it leaves out {wanted}'}"
