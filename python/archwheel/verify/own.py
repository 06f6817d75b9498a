"""The verdict on a table project's library: stricter, since its manifest says what was meant."""

from collections.abc import Iterator, Sequence

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm, sm_table
from archwheel.formats.manifest import BuiltOp, BuiltVariant, Manifest
from archwheel.verify.judge import kernel_verdicts, status_problem
from archwheel.verify.kernels import no_image_reason
from archwheel.verify.library import Library
from archwheel.verify.manifest_check import has_variant_records, qualified
from archwheel.verify.names import short_name
from archwheel.verify.results import OpRow, Problem
from archwheel.verify.status import Judgement, Status, worst
from archwheel.verify.verdict import Verdict

_PASSING = (Status.NATIVE, Status.FALLBACK, Status.ABSENT, Status.HOST)
# The stable ABI. torch gives its symbols no versions, as every other library that we link does.
_TORCH_PREFIXES = ("aoti_torch_", "torch_")


def judge_own(
    manifest: Manifest, library: Library, origin: str, targets: Sequence[Sm]
) -> tuple[list[OpRow], list[Problem]]:
    rows: list[OpRow] = []
    problems: list[Problem] = []
    for name, op in manifest.ops.items():
        failing = {
            sm: _declared(op, sm, manifest.targets) or _failing(op, sm, library, targets)
            for sm in targets
        }
        verdicts = {sm: worst(each or [Judgement(Status.NATIVE)]) for sm, each in failing.items()}
        kernels = {kernel for variant in op.variants for kernel in variant.kernels}
        rows.append(
            row := OpRow(qualified(manifest, name), library.path, origin, verdicts, len(kernels))
        )
        problems += (
            status_problem(row, sm, verdict)
            for sm, each in failing.items()
            for verdict in each
            if verdict.status not in _PASSING
        )
        for variant in op.variants:
            problems += _idle_images(row.name, variant, library, targets)
            problems += _shared_memory(row.name, variant, library)
    problems += (
        Problem(
            "undefined-symbol",
            f"nothing defines {short_name(name)}, so loading would fail",
            verdict=Verdict.BROKEN,
        )
        for name in library.unbound_imports
        if not name.startswith(_TORCH_PREFIXES) and not manifest.stack.classic_abi
    )
    problems += (Problem("unreadable-image", error) for error in library.unreadable)
    return rows, problems


def own_notes(manifest: Manifest) -> Iterator[str]:
    for name, op in manifest.ops.items():
        kernels = sorted(
            {short_name(each) for variant in op.variants for each in variant.unchecked}
        )
        if kernels:
            more = f" and {len(kernels) - 3} more" if len(kernels) > 3 else ""
            yield (
                f"{qualified(manifest, name)}: the dynamic shared memory of "
                f"{', '.join(kernels[:3])}{more} could not be checked; launch<> from "
                "<archwheel/launch.cuh> puts it on record"
            )


def _declared(op: BuiltOp, sm: Sm, built_for: Sequence[Sm]) -> list[Judgement]:
    """What was declared for a target holds on the GPUs that run its cubins, as 8.9 does 8.6's."""
    if op.variants_for(sm):
        return []
    nearest = choose_image(map(Image, built_for), sm)
    # A variant that slicing took away shows that this GPU was meant to have the op.
    was_cut = any(each.min_sm <= sm <= (each.max_sm or sm) for each in op.cut)
    target = nearest.sm if nearest and not was_cut else sm
    there = "this GPU" if target == sm else f"{target}, whose code this GPU runs"
    if target in op.fallback:
        return [Judgement(Status.FALLBACK, f"it has no kernel for {there}, and falls back there")]
    if target in op.absent:
        reason = f"its table says that it does not exist on {there}, and a call says so too"
        return [Judgement(Status.ABSENT, reason)]
    return []


def _failing(op: BuiltOp, sm: Sm, library: Library, targets: Sequence[Sm]) -> list[Judgement]:
    """Whatever is less than native in the variants that dispatch may choose."""
    variants = op.variants_for(sm)
    if not variants:
        images = sorted({image for variant in op.variants for image in variant.images})
        usable = not images or choose_image(images, sm)
        reason = "no variant serves this GPU" if usable else no_image_reason(images, sm)
        return [Judgement(Status.MISSING, reason, min(_all_kernels(op.variants), default=None))]
    idle = [variant.name for variant in variants if not variant.kernels]
    if len(idle) == len(variants) and not has_variant_records(library):
        return [Judgement(Status.HOST, "it launches no kernel of its own")]
    if idle and has_variant_records(library):
        return [Judgement(Status.MISSING, f"variant {idle[0]} launches no kernel")]
    column = targets.index(sm)
    verdicts = (
        kernel_verdicts(library, kernel, len(targets))[column]._replace(kernel=kernel)
        for kernel in sorted(_all_kernels(variants))
    )
    return [verdict for verdict in verdicts if verdict.status is not Status.NATIVE]


def _all_kernels(variants: Sequence[BuiltVariant]) -> set[str]:
    return {kernel for variant in variants for kernel in variant.kernels}


def _idle_images(
    op: str, variant: BuiltVariant, library: Library, targets: Sequence[Sm]
) -> Iterator[Problem]:
    """Stubs in images that no target chooses, such as the PTX for later GPUs."""
    for kernel in variant.kernels:
        for copy in library.copies(kernel):
            chosen = {choose_image(copy, sm) for sm in targets}
            for image, compiled in copy.items():
                if compiled.body.is_stub and image not in chosen and image in variant.images:
                    message = (
                        f"{op}: the {image} code of {short_name(kernel)} {compiled.body.value}"
                    )
                    yield Problem("stub-image", message, op, kernel, image.sm)


def _shared_memory(op: str, variant: BuiltVariant, library: Library) -> Iterator[Problem]:
    """On every SM that dispatch would give the variant to, target or not."""
    trace = library.trace
    recorded = {**trace.shared_requests, **trace.launches} if trace else {}
    for kernel, declared in variant.kernels.items():
        dynamic = max(declared, recorded.get(kernel, 0))
        compiled = {image: each for copy in library.copies(kernel) for image, each in copy.items()}
        # PTX is not laid out yet, but declares the same arrays as the cubins.
        largest = max((each.static_shared_bytes for each in compiled.values()), default=0)
        for sm, info in sm_table().items():
            image = choose_image(compiled, sm)
            if image is None or variant.image_for(sm) is None:
                continue
            static = largest if image.ptx else compiled[image].static_shared_bytes
            if static + dynamic > info.shared_bytes:
                yield Problem(
                    "shared-memory",
                    f"{op} ({variant.name}) launches {short_name(kernel)} with {dynamic:,} dynamic "
                    f"and {static:,} static bytes of shared memory, and {sm} allows "
                    f"{info.shared_bytes:,} in all; use smaller tiles or narrow the variant's SMs",
                    op,
                    kernel,
                    sm,
                )
