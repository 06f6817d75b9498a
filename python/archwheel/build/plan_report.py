"""A plan as text and as JSON."""

import json
from typing import Any

from archwheel.arch.image import choose_image
from archwheel.arch.parse import dotted
from archwheel.arch.sm import Sm, sm_table
from archwheel.build.plan import Plan, PlannedOp, WheelPlan, with_local


def plan_text(plan: Plan, version: str, *, local_versions: bool = True) -> str:
    targets = plan.whole.arch.targets
    stack = plan.stack
    lines = [
        f"Plan for {' '.join(map(_describe, targets))}, from {plan.origin}",
        f"  stack  {stack.name}: CUDA {dotted(plan.cuda)}, torch {stack.torch}, "
        f"Triton {stack.triton}, on {plan.cpu}",
        *(
            f"  wheel  {with_local(version, each.local_version)}"
            for each in plan.wheels
            if local_versions
        ),
    ]
    width = max(len(each.op.name) for each in plan.whole.ops)
    for each in plan.whole.ops:
        rows = [(str(sm), _choices(each, sm)) for sm in targets]
        rows += [
            ("PTX", f"{variant.name} as {image}")
            for variant, images in each.images.items()
            for image in images
            if image.ptx and any(wheel.arch.ptx for wheel in plan.wheels)
        ]
        for index, (label, text) in enumerate(rows):
            lines.append(f"  {'' if index else each.op.name:{width}}  {label:>4}  {text}")
    return "\n".join([*lines, *(f"  note: {note}" for note in plan.notes)])


def plan_json(plan: Plan, version: str) -> str:
    document = {
        "schema": 1,
        **_contents(plan.whole),
        "stack": plan.stack.name,
        "cuda": dotted(plan.cuda),
        "platform": plan.cpu,
        "wheels": [
            {"version": with_local(version, wheel.local_version), **_contents(wheel)}
            for wheel in plan.wheels
        ],
        "notes": plan.notes,
    }
    return json.dumps(document, indent=1)


def _contents(wheel: WheelPlan) -> dict[str, Any]:
    images = {image for op in wheel.ops for each in op.images.values() for image in each}
    return {
        "targets": [str(sm) for sm in wheel.arch.targets],
        "ptx": [str(sm) for sm in sorted({image.sm for image in images if image.ptx})],
        "images": [str(image) for image in sorted(images, key=lambda image: (image.ptx, image))],
        "ops": {
            each.op.name: {
                str(sm): [variant.name for variant in each.variants_for(sm)]
                for sm in wheel.arch.targets
            }
            for each in wheel.ops
        },
        "fallback": {
            each.op.name: [str(sm) for sm in each.fallback] for each in wheel.ops if each.fallback
        },
        "absent": {each.op.name: list(map(str, each.absent)) for each in wheel.ops if each.absent},
    }


def _describe(sm: Sm) -> str:
    info = sm_table()[sm]
    return f"{sm} ({(*info.cards, info.name)[0]})"


def _choices(op: PlannedOp, sm: Sm) -> str:
    choices = [
        f"{each.name} as {choose_image(op.images[each], sm)}" for each in op.variants_for(sm)
    ]
    return ", then ".join(choices) or ("no kernel" if sm in op.absent else "no kernel: falls back")
