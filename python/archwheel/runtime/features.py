"""Which variant serves each of an op's features on a GPU, or why none does."""

from collections.abc import Callable

from archwheel.arch.sm import Sm
from archwheel.project.ops import Op
from archwheel.runtime.decision import Installation, Kernel, Obstacle, decide
from archwheel.runtime.explanation import Fixes, rejection_of
from archwheel.runtime.support import Cause, Feature, Rejection


def features_of(
    op: Op,
    sm: Sm,
    found: Installation,
    fixes: Fixes,
    variant: str | None = None,
    admits: Callable[[str], bool] = lambda _: True,
) -> tuple[Feature, ...]:
    """`variant` and `admits` are those of `decide`."""

    def feature(name: str) -> Feature:
        holders = {each.name: each for each in op.variants if name in each.features}
        decision = decide(op, sm, found, variant, lambda each: each in holders and admits(each))
        if isinstance(decision, Kernel):
            return Feature(name, decision.variant.name, decision.image)
        if decision.obstacle is Obstacle.NO_KERNEL:
            first = min(each.min_sm for each in holders.values())
            reason = f"no kernel for this GPU (SM {sm}) has it"
            reason += f"; the first that does is for SM {first}" if sm < first else ""
            return Feature(name, rejection=Rejection("cuda", Cause.NO_KERNEL, reason))
        if decision.obstacle is Obstacle.NO_SUCH_VARIANT:
            reason = f"variant {variant} lacks it, unlike {', '.join(decision.variants)}"
            return Feature(name, rejection=Rejection("cuda", Cause.NOT_ASKED, reason))
        return Feature(name, rejection=rejection_of(decision, name, sm, found, fixes))

    return tuple(map(feature, op.features))
